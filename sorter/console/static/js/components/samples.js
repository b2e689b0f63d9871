// The sample count of each class, and a dialog for removing mislabeled samples.

import { fetchJson, sendJson } from "../api.js";
import { createElement, isolateText } from "../dom.js";
import { formatNumber, translate } from "../i18n.js";
import { createBar } from "./charts.js";
import { createCommandButton, createIconButton, createPrimaryButton } from "./controls.js";
import { openWideDialog, requestConfirmation } from "./dialogs.js";
import { createNote } from "./layout.js";
import { createSelectableTiles } from "./tiles.js";

export function createSampleRows(sampleCounts, targetCount, onChange) {
  return Object.entries(sampleCounts).map(([className, count]) => [
    createElement("span.label", isolateText(className)),
    createBar(Math.min(1, count / targetCount), count < targetCount ? "var(--amber)" : "var(--green)"),
    createElement("strong", formatNumber(count)),
    createIconButton("fruit", translate("teach.review"), () => openReviewDialog(className, onChange), !count),
  ]);
}

async function openReviewDialog(className, onChange) {
  const path = `samples/${encodeURIComponent(className)}`;
  const selectedIds = new Set();
  async function removeSamples(ids) {
    await sendJson("DELETE", path, { ids });
    dialog.close();
    onChange();
  }
  async function removeAllSamples() {
    const question = translate("teach.remove_all_confirmation", { name: className });
    if (await requestConfirmation(question, translate("remove"))) await removeSamples(null);
  }
  const tiles = createElement("div.tiles.scroll", createSelectableTiles(await fetchJson(path), selectedIds));
  const buttons = [
    createCommandButton(translate("teach.remove_all"), removeAllSamples, { icon: "trash" }),
    createPrimaryButton(translate("teach.remove_selected"), () => removeSamples([...selectedIds])),
  ];
  const note = createNote(translate("teach.review_note"));
  const dialog = openWideDialog(isolateText(className), note, tiles, createElement("div.row.end", buttons));
}
