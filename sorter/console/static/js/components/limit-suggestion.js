// A dialog that computes size limits from the percentage of fruit that each outlet should receive.

import { sendJson } from "../api.js";
import { createElement } from "../dom.js";
import { translate } from "../i18n.js";
import { getDiverterOutlets, line } from "../line-state.js";
import { createNumberInput, createPrimaryButton, createSelect, createToggleChips } from "./controls.js";
import { openDialog } from "./dialogs.js";
import { createField, createNote, createOutletTag, createRow } from "./layout.js";
import { toMeasureOptions } from "./measures.js";

/** The suggested rules replace those in `recipe` that have the same outlets. */
export function openSuggestionDialog(recipe, onChange) {
  const targets = getDiverterOutlets().map((outlet, index) => ({ outlet, share: index < 2 ? 50 : undefined }));
  let varieties = recipe.rules[0]?.variety ?? [];
  const measureSelect = createSelect(toMeasureOptions(line.status.measures.filter((measure) => measure.has_histogram)));
  const basisSelect = createSelect(["count", "weight"].map((basis) => [basis, translate(`suggest.by_${basis}`)]));

  async function insertSuggestedRules() {
    const shares = targets.filter((target) => target.share > 0);
    if (shares.length < 2) throw { word: "refused.shares" };
    const request = { measure: measureSelect.value, shares, varieties, by_weight: basisSelect.value === "weight" };
    const { min_confidence, sort_unknown } = recipe;
    const { rules } = await sendJson("POST", "suggestion", { ...request, min_confidence, sort_unknown });
    const isReplaced = (rule) => shares.some(({ outlet }) => outlet === rule.outlet);
    const insertIndex = recipe.rules.findIndex(isReplaced);
    recipe.rules = recipe.rules.filter((rule) => !isReplaced(rule));
    recipe.rules.splice(insertIndex < 0 ? recipe.rules.length : insertIndex, 0, ...rules);
    dialog.close();
    onChange();
  }

  const targetRows = targets.map((target) => {
    const input = createNumberInput(target.share, (percent) => (target.share = percent), target.outlet, "–");
    return createRow(createOutletTag(target.outlet), createElement("span.spacer"), input, "%");
  });
  const measureField = createField(translate("suggest.measure"), measureSelect);
  const dialog = openDialog(
    translate("suggest.title"),
    createNote(translate("suggest.note")),
    createRow(measureField, createField(translate("suggest.basis"), basisSelect)),
    createRow(createToggleChips(line.status.classes, varieties, (selectedNames) => (varieties = selectedNames))),
    targetRows,
    createElement("div.row.end", createPrimaryButton(translate("suggest.submit"), insertSuggestedRules)),
  );
}
