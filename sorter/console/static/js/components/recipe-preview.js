// Compares the outlet totals of recent fruit under the active recipe and under the edited recipe.

import { sendJson } from "../api.js";
import { createElement, setChildren } from "../dom.js";
import { formatNumber, formatPercent, formatWeight, translate } from "../i18n.js";
import { canEdit, getOutletColor, getOutletNames, line } from "../line-state.js";
import { createBar, sumColumn } from "./charts.js";
import { createErrorAlert, createNote, createOutletTag, createRow } from "./layout.js";

const DEBOUNCE_MS = 350;

/** Returns the element, and a function to call after each edit of `recipe`. */
export function createRecipePreview(recipe) {
  const element = createElement("div.preview", createNote(translate(canEdit ? "working" : "refused.change")));
  let timer;
  let latestRequestId = 0;
  async function fetchPreview(requestId) {
    const request = sendJson("POST", "preview", { recipe });
    const content = await request.then((totals) => createComparison(totals, recipe), createErrorAlert);
    if (requestId === latestRequestId) setChildren(element, content).ariaBusy = null;
  }
  function schedulePreview() {
    if (!canEdit) return;
    clearTimeout(timer);
    element.ariaBusy = "true";
    timer = setTimeout(fetchPreview, DEBOUNCE_MS, ++latestRequestId);
  }
  schedulePreview();
  return [element, schedulePreview];
}

const getTotals = (totals, outlet) => (Object.hasOwn(totals, outlet) ? totals[outlet] : { fruit: 0, weight_kg: 0 });

function createComparison({ in_force: activeTotals, edited: editedTotals }, recipe) {
  const [totalCount, totalKg] = ["fruit", "weight_kg"].map((key) => sumColumn(Object.values(editedTotals), key));
  if (!totalCount) return createNote(translate("refused.few_fruit"));
  const rows = getOutletNames(recipe.default_outlet).map((outlet) => {
    const activeOutlet = outlet === recipe.default_outlet ? line.status.default_outlet : outlet;
    const [active, edited] = [getTotals(activeTotals, activeOutlet), getTotals(editedTotals, outlet)];
    const percentages = [
      active.fruit !== edited.fruit && createElement("s.muted", formatPercent(active.fruit / totalCount)),
      createElement("strong", formatPercent(edited.fruit / totalCount)),
    ];
    const captions = [translate("fruit.count", { count: formatNumber(edited.fruit) })];
    if (totalKg) {
      const percent = formatPercent(edited.weight_kg / totalKg);
      captions.push(formatWeight(edited.weight_kg), translate("recipe.of_weight", { percent }));
    }
    return createElement(
      "div.preview-row",
      createRow(createOutletTag(outlet), createElement("span.spacer"), percentages),
      createBar(edited.fruit / totalCount, getOutletColor(outlet)),
      createBar(active.fruit / totalCount, getOutletColor(outlet), "baseline"),
      createElement("small.muted", captions.join(" · ")),
    );
  });
  return [createNote(translate("recipe.preview_note", { count: formatNumber(totalCount) })), rows];
}
