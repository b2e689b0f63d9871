// HTTP requests to the console's JSON API.

const READ_TIMEOUT_MS = 30_000;
const WRITE_TIMEOUT_MS = 120_000;
const POLL_TIMEOUT_MS = 5000;

/** Rejects with { error, word, status }, where `word` is a message key. */
async function fetchApi(path, options, timeoutMs) {
  let response, body;
  try {
    response = await fetch(`api/${path}`, { ...options, signal: AbortSignal.timeout(timeoutMs) });
    body = response.status === 204 ? null : await response.json();
  } catch {
    throw { word: response ? "refused.failed" : "state.offline" };
  }
  if (!response.ok) throw { ...body, status: response.status };
  return body;
}

export const fetchJson = (path, timeoutMs = READ_TIMEOUT_MS) => fetchApi(path, {}, timeoutMs);

export function sendJson(method, path, body = {}) {
  const headers = { "Content-Type": "application/json" };
  return fetchApi(path, { method, headers, body: JSON.stringify(body) }, WRITE_TIMEOUT_MS);
}

/** Polls `path` until `signal` aborts, one request at a time, and not while hidden. Returns a function to poll now. */
export function startPolling(path, intervalMs, signal, onResponse, onError = () => {}) {
  let timer;
  let latestRequestId = 0;
  async function pollNow() {
    const requestId = ++latestRequestId;
    const startMs = performance.now();
    const isCurrent = () => requestId === latestRequestId && !signal.aborted;
    const callIfCurrent = (callback) => (result) => isCurrent() && callback(result);
    clearTimeout(timer);
    if (!document.hidden) {
      const request = fetchJson(path, POLL_TIMEOUT_MS);
      await request.then(callIfCurrent(onResponse), callIfCurrent(onError)).catch(console.error);
    }
    if (isCurrent()) timer = setTimeout(pollNow, Math.max(20, intervalMs - (performance.now() - startMs)));
  }
  pollNow();
  return pollNow;
}
