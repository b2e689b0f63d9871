// The banner: the line's state in large type, the mode buttons and the active alarms.

import { sendJson } from "../api.js";
import { createElement, isolateText, renderIfChanged } from "../dom.js";
import { formatNumber, translate } from "../i18n.js";
import { line, subscribeToStatus } from "../line-state.js";
import { createCommandButton } from "./controls.js";
import { createIcon } from "./icons.js";
import { createRow } from "./layout.js";

const STATE_ICONS = { sorting: "check", paused: "pause", cleaning: "drop", waiting: "clock" };
const MODE_ICONS = { sorting: "play", paused: "pause", cleaning: "drop" };
const AVAILABLE_MODES_BY_STATE = { offline: [], cleaning: ["sorting"], paused: ["cleaning", "sorting"] };

// For these causes, the line's English text adds nothing to the translation.
const CAUSES_WITHOUT_DETAIL = ["light", "overload", "unsure", "rejects"];

export function createBanner() {
  const [statusBar, alarmList] = [createElement("div.status-bar"), createElement("div.alarms", { role: "alert" })];
  subscribeToStatus(undefined, (status) => {
    const state = line.isOnline ? status.state : "offline";
    statusBar.dataset.state = state;
    document.title = `${translate(`state.${state}`)} · sorter`;
    renderIfChanged(statusBar, [state, status.batch, status.recipe_name], () => [
      createElement("h1", createIcon(STATE_ICONS[state] ?? "warning"), translate(`state.${state}`)),
      createStatusField(translate("batch"), status.batch || translate("batch.none")),
      createStatusField(translate("recipe"), status.recipe_name),
      createRow((AVAILABLE_MODES_BY_STATE[state] ?? ["paused"]).map(createModeButton)),
    ]);
    renderIfChanged(alarmList, [state, status.alarms, status.tray], () => createAlarmRows(state, status));
  });
  return createElement("header.banner", statusBar, alarmList);
}

const createStatusField = (label, value) =>
  createElement("div.status-field", createElement("span", label), createElement("strong", isolateText(value)));

const createModeButton = (mode) =>
  createCommandButton(translate(`mode.${mode}`), () => sendJson("PUT", "mode", { mode }), { icon: MODE_ICONS[mode] });

function createAlarmRows(state, { alarms, faults, tray: capture }) {
  if (state === "offline") return createAlarmRow("fault", translate("alarm.offline"), translate("remedy.offline"));
  const rows = alarms.map(({ cause, text }) => {
    const severity = faults.includes(cause) ? "fault" : "warning";
    const detail = !CAUSES_WITHOUT_DETAIL.includes(cause) && text;
    return createAlarmRow(severity, translate(`alarm.${cause}`), translate(`remedy.${cause}`), detail);
  });
  if (!capture) return rows;
  const title = translate("teach.tray_running", { name: capture.name, count: formatNumber(capture.fruit) });
  return [...rows, createAlarmRow("info", title, translate("teach.tray_only"))];
}

function createAlarmRow(severity, title, remedy, detail) {
  const detailElement = detail && createElement("small", { lang: "en" }, isolateText(detail));
  const text = createElement("div", createElement("strong", title), " ", remedy, detailElement);
  return createElement(`div.alarm.${severity}`, createIcon(severity === "info" ? "teach" : "warning"), text);
}
