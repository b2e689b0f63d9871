// The Batches page: starting and stopping batches, and their reports.

import { fetchJson, sendJson, startPolling } from "../api.js";
import { createDistribution, createHistogram, createOutletDistribution } from "../components/charts.js";
import { createButton, createCommandButton, createSelect, createTextInput, toOptions } from "../components/controls.js";
import { createVarietySelect } from "../components/controls.js";
import { openWideDialog, showToast } from "../components/dialogs.js";
import { createIcon } from "../components/icons.js";
import { createCard, createField, createNote, createRow, createSection, createStat } from "../components/layout.js";
import { createElement, isolateText, renderIfChanged } from "../dom.js";
import { formatDateTime, formatNumber, formatQuantity, formatWeight, translate } from "../i18n.js";
import { subscribeToStatus } from "../line-state.js";

export async function createBatchesPage(signal) {
  const recipes = await fetchJson("recipes");
  const [openBatch, tableBody] = [createElement("div.stack"), createElement("tbody")];
  const refreshTable = startPolling("batches", 5000, signal, (batches) => {
    if (!tableBody.matches(":active")) renderIfChanged(tableBody, batches, () => batches.map(createBatchRow));
  });
  const [nameInput, recipeSelect] = [createTextInput(80), createSelect(toOptions(recipes.names), recipes.in_force)];
  const varietySelect = createVarietySelect();

  async function startBatch() {
    await sendJson("POST", "batches", { name: nameInput.value, recipe: recipeSelect.value, variety: varietySelect.value });
    nameInput.value = "";
    showToast(translate("batch.started"));
    await refreshTable();
  }
  const stopBatch = () => sendJson("POST", "batches/stop").then(refreshTable);
  function renderOpenBatch([name, variety]) {
    if (!name) return createNote(translate("batch.none_note"));
    const title = isolateText(variety ? `${name} · ${variety}` : name);
    return [createElement("p.lead", title), createCommandButton(translate("batch.stop"), stopBatch)];
  }
  subscribeToStatus(signal, (status) => {
    const batch = [status.batch, status.batch_variety];
    renderIfChanged(openBatch, batch, () => renderOpenBatch(batch));
  });

  const startButton = createCommandButton(translate("batch.start"), startBatch, { variant: "primary", icon: "play" });
  const inputsByLabelKey = { name: nameInput, recipe: recipeSelect, declared_variety: varietySelect };
  const fields = Object.entries(inputsByLabelKey).map(([key, input]) => createField(translate(key), input));
  const headings = ["batch", "page.fruit", "measure.weight_g"].map((key) => createElement("th", translate(key)));
  const tableHead = createElement("thead", createElement("tr", headings, createElement("td")));
  const newBatchCard = createCard(translate("batch.new"), fields, startButton);
  const sidebar = createElement("div.stack", createCard(translate("batch.open"), openBatch), newBatchCard);
  const historyCard = createCard(translate("batch.history"), createElement("table", tableHead, tableBody));
  return createElement("div.columns.reversed", sidebar, historyCard);
}

const createBatchTitle = ({ name }) =>
  name ? isolateText(name) : createElement("span.muted", translate("batch.unnamed"));

function createBatchRow(batch) {
  const badge = batch.name && batch.ended_unix_s === null && createElement("span.badge", translate("batch.running"));
  const startTime = createElement("small.muted", formatDateTime(batch.started_unix_s));
  const summary = [createElement("strong", createBatchTitle(batch)), " ", badge, startTime];
  const reportButton = createButton(translate("batch.report"), () => showReport(batch.id));
  const contents = [summary, formatNumber(batch.fruit), formatWeight(batch.weight_kg), reportButton];
  const cells = contents.map((content) => createElement("td", content));
  return createElement("tr", cells);
}

function createBlemishSection([measureName, bins]) {
  const unit = measureName.split("_").at(-1);
  const createLabel = (bin) => translate("batch.from", { value: formatQuantity(bin.from, unit, 0) });
  return createSection(translate(`measure.${measureName}`), createDistribution(bins, createLabel));
}

async function showReport(batchId) {
  const report = await fetchJson(`batches/${batchId}`);
  const downloadLinks = ["html", "csv"].map((format) => {
    const href = `api/batches/${batchId}/report.${format}`;
    return createElement("a.button", { href, download: "" }, createIcon("download"), format.toUpperCase());
  });
  const countStat = createStat(formatNumber(report.fruit), translate("page.fruit"));
  const weightStat = createStat(formatWeight(report.weight_kg), translate("measure.weight_g"));
  const varieties = createDistribution(report.varieties, (row) => isolateText(row.variety));
  const rejections = createDistribution(report.rejections, (row) => translate(`outcome.${row.outcome}`));
  const sections = [
    createSection(translate("live.outlets"), createOutletDistribution(report.outlets)),
    createSection(translate("variety"), varieties),
    createSection(translate("live.lengths"), createHistogram(report.sizes.length_mm)),
    createSection(translate("batch.reasons"), rejections),
    Object.entries(report.blemishes ?? {}).map(createBlemishSection),
  ];
  const header = createRow(countStat, weightStat, createElement("span.spacer"), downloadLinks);
  openWideDialog(createBatchTitle(report), header, createElement("div.two-columns", sections));
}
