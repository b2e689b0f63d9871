// A dialog with one fruit's image, measures, predictions, matched rule and valve result.

import { fetchJson, sendJson } from "../api.js";
import { createElement, createSvgElement, isolateText } from "../dom.js";
import { formatNumber, formatPercent, formatQuantity, translate } from "../i18n.js";
import { line } from "../line-state.js";
import { createBar } from "./charts.js";
import { createCommandButton, createSelect, toOptions } from "./controls.js";
import { openWideDialog, showError, showToast } from "./dialogs.js";
import { createIcon } from "./icons.js";
import { createOutletTag, createRow, createSection, createStack } from "./layout.js";
import { formatConditions, getAvailableMeasures } from "./measures.js";

const MAX_PROBABILITY_ROWS = 4;

export const showFruitDetails = (fruitId) => fetchJson(`fruit/${fruitId}`).then(openDetailsDialog).catch(showError);

function openDetailsDialog(fruit) {
  const reason = createElement("p", translate(`reason.${fruit.outcome}`));
  const decisionColumn = createStack(
    createElement("div.decision", createOutletTag(fruit.outlet), reason),
    Object.entries(fruit.verdicts).map(createProbabilitySection),
    createSection(translate("details.rule"), createElement("p.row", describeMatchedRule(fruit))),
    createSection(translate("details.board"), createElement("p.row", describeValveResult(fruit))),
    createElement("small.muted", isolateText(`${fruit.recipe_id} · ${fruit.model_id}`)),
    createSampleForm(fruit),
  );
  const imageColumn = createStack(createOutlinedImage(fruit), createMeasureList(fruit.measures));
  openWideDialog(translate("details.title", fruit), createElement("div.fruit-details", imageColumn, decisionColumn));
}

function createOutlinedImage(fruit) {
  const image = createElement("img", { src: fruit.picture, alt: fruit.variety ?? "" });
  const outline = createSvgElement("polygon", { points: fruit.outline_px.join(" ") });
  const blemishes = fruit.blemishes_px.map((points) =>
    createSvgElement("polygon", { class: "blemish", points: points.join(" ") }),
  );
  const overlay = createSvgElement("svg", { viewBox: `-0.5 -0.5 ${fruit.size_px.join(" ")}` }, outline, blemishes);
  return createElement("div.fruit-image", { "--image-background": fruit.backdrop }, image, overlay);
}

/** Omits the confidence, which the probability bars show. */
function createMeasureList(values) {
  const measures = getAvailableMeasures().filter(({ name }) => name !== "confidence" && Number.isFinite(values[name]));
  const entries = measures.map(({ name, unit, decimals }) => [
    createElement("dt", translate(`measure.${name}`)),
    createElement("dd", isolateText(formatQuantity(values[name], unit, decimals))),
  ]);
  return createElement("dl", entries);
}

function createProbabilitySection([trait, { variety, confidence, probabilities }]) {
  const entries = Object.entries({ [variety]: confidence, ...probabilities });
  const topEntries = entries.sort(([, left], [, right]) => right - left).slice(0, MAX_PROBABILITY_ROWS);
  const rows = topEntries.map(([className, probability]) => [
    isolateText(className),
    createBar(probability),
    createElement("span", formatPercent(probability, 1)),
  ]);
  return createSection(trait === "variety" ? translate("variety") : trait, createElement("div.probabilities", rows));
}

function describeMatchedRule({ rule: ruleNumber, recipe }) {
  if (!ruleNumber) return translate("details.no_rule");
  const rule = recipe.rules[ruleNumber - 1];
  const title = createElement("strong", translate("rule.number", { number: formatNumber(ruleNumber) }));
  return [title, createElement("span", formatConditions(rule)), createOutletTag(rule.outlet)];
}

function describeValveResult({ board: driverOutcome, channel, has_board }) {
  if (!driverOutcome) return translate("details.no_command");
  if (!has_board) return translate("details.no_board");
  if (driverOutcome === "waiting") return translate("details.waiting");
  if (driverOutcome === "sorted") return [createIcon("check"), translate("details.confirmed", { channel })];
  return [createIcon("warning"), translate("details.not_fired")];
}

function createSampleForm(fruit) {
  const varietySelect = createSelect(toOptions(line.status.classes), fruit.variety, null, translate("variety"));
  async function addSample() {
    await sendJson("POST", "samples", { name: varietySelect.value, fruit: [fruit.id] });
    showToast(translate("teach.added"));
  }
  return createRow(varietySelect, createCommandButton(translate("details.add_sample"), addSample, { icon: "teach" }));
}
