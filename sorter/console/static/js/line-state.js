// State shared by all pages: the line's latest status, and this browser's permission.

import { fetchJson, startPolling } from "./api.js";

export const session = await fetchJson("session");
export const canEdit = session.right === "change";
export const line = { status: null, isOnline: true };

const statusEvents = new EventTarget();
const OUTLET_COLORS = ["#1f77b4", "#1a9674", "#d08c1c", "#8d5bb5", "#cf5b6b", "#2aa3b8", "#7f8f26", "#9b6a4a"];
const DEFAULT_OUTLET_COLOR = "#7c8694";

export let refreshStatus;

/** Resolves when the first status has arrived. */
export function startStatusPolling() {
  return new Promise((resolve) => {
    function updateLine(isOnline, status = line.status) {
      Object.assign(line, { isOnline, status });
      if (!status) return;
      resolve();
      statusEvents.dispatchEvent(new Event("status"));
    }
    const onStatus = (status) => updateLine(true, status);
    const onError = (error) => (error.status === 401 ? location.reload() : updateLine(false));
    refreshStatus = startPolling("status", 1000, new AbortController().signal, onStatus, onError);
  });
}

export function subscribeToStatus(signal, onStatus) {
  statusEvents.addEventListener("status", () => onStatus(line.status), { signal });
  onStatus(line.status);
}

export const getDiverterOutlets = () => Object.keys(line.status.outlets);
export const getOutletNames = (defaultOutlet = line.status.default_outlet) => [...getDiverterOutlets(), defaultOutlet];

export function getOutletColor(outlet) {
  const index = getDiverterOutlets().indexOf(outlet);
  return index < 0 ? DEFAULT_OUTLET_COLOR : OUTLET_COLORS[index % OUTLET_COLORS.length];
}
