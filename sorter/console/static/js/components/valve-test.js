// Buttons that fire one test pulse on one valve.

import { sendJson } from "../api.js";
import { createElement } from "../dom.js";
import { translate } from "../i18n.js";
import { line } from "../line-state.js";
import { createCommandButton } from "./controls.js";
import { showToast } from "./dialogs.js";
import { createCard, createNote, createOutletTag } from "./layout.js";
import { createPausedFieldset } from "./paused-fieldset.js";

function createValveButton(outlet, lane, channel) {
  async function fireTestPulse() {
    await sendJson("POST", "valve-test", { outlet, lane });
    showToast(translate("details.confirmed", { channel }));
  }
  const text = [translate("valves.lane", { lane }), createElement("small", translate("valves.channel", { channel }))];
  return createCommandButton(text, fireTestPulse, { variant: "valve" });
}

export function createValvesTab(signal) {
  const rows = Object.entries(line.status.outlets).map(([outlet, channels]) => {
    const buttons = channels.map((channel, index) => createValveButton(outlet, index + 1, channel));
    return createElement("div.row.valves", createOutletTag(outlet), buttons);
  });
  const content = rows.length ? createPausedFieldset(signal, rows) : createNote(translate("refused.valve"));
  const card = createCard(translate("setup.valves"), createNote(translate("valves.note")), content);
  return createElement("div.full-width", card);
}
