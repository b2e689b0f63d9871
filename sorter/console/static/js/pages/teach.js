// The Teach page: collecting labeled samples, training a model, and switching models.

import { fetchJson, sendJson, startPolling } from "../api.js";
import { createCommandButton, createIconButton, createPrimaryButton, createTextInput } from "../components/controls.js";
import { showToast } from "../components/dialogs.js";
import { createFeedSelector } from "../components/feed-selector.js";
import { createCard, createErrorAlert, createNote, createRow, createStack, createStat } from "../components/layout.js";
import { createSampleRows } from "../components/samples.js";
import { createSelectableTiles } from "../components/tiles.js";
import { createElement, isolateText, renderIfChanged, setChildren } from "../dom.js";
import { formatDateTime, formatNumber, formatPercent, translate } from "../i18n.js";
import { line, subscribeToStatus } from "../line-state.js";

export async function createTeachPage(signal) {
  const [sampleList, trainingPanel, modelList] = [createElement("div.samples"), createStack(), createStack()];
  const datalist = createElement("datalist", { id: "class-names" });
  const refreshPage = startPolling("teaching", 1500, signal, (state) => {
    const { samples: sampleCounts, enough: targetCount, progress, models, in_force: activeModel } = state;
    const classNames = Object.keys(sampleCounts);
    const needsSamples = Object.values(sampleCounts).some((count) => count < targetCount);
    const renderTraining = () => createTrainingControls(progress, needsSamples, targetCount, refreshPage);
    const renderModels = () => models.map((model) => createModelRow(model, model.name === activeModel, refreshPage));
    renderIfChanged(datalist, classNames, () => classNames.map((value) => createElement("option", { value })));
    renderIfChanged(sampleList, sampleCounts, () => createSampleRows(sampleCounts, targetCount, refreshPage));
    renderIfChanged(trainingPanel, [progress, needsSamples], renderTraining);
    renderIfChanged(modelList, [models, activeModel], renderModels);
  });
  const leftColumn = createStack(createCaptureCard(signal), await createLabelingCard(refreshPage), datalist);
  const samplesCard = createCard(translate("teach.samples"), sampleList, trainingPanel);
  const rightColumn = createStack(samplesCard, createCard(translate("teach.models"), modelList));
  return createElement("div.columns.equal-width", leftColumn, rightColumn);
}

const createClassNameInput = (label) =>
  createTextInput(50, { list: "class-names", placeholder: translate("teach.name"), "aria-label": label });

function createCaptureCard(signal) {
  const [nameInput, controls] = [createClassNameInput(translate("teach.tray")), createRow()];
  const startCapture = () => sendJson("PUT", "tray", { name: nameInput.value });
  const startButton = createPrimaryButton(translate("teach.start_tray"), startCapture);
  const stopButton = createPrimaryButton(translate("teach.stop_tray"), () => sendJson("DELETE", "tray"));
  subscribeToStatus(signal, ({ tray: capture }) => {
    nameInput.disabled = Boolean(capture);
    renderIfChanged(controls, Boolean(capture), () => [nameInput, capture ? stopButton : startButton]);
  });
  return createCard(translate("teach.tray"), createNote(translate("teach.tray_note")), createFeedSelector(), controls);
}

async function createLabelingCard(refreshPage) {
  const [tiles, buttonLabel, selectedIds] = [createElement("div.tiles.scroll"), createElement("span"), new Set()];
  const nameInput = createClassNameInput(translate("teach.gallery"));
  function updateButtonLabel() {
    setChildren(buttonLabel, translate("teach.name_selected", { count: formatNumber(selectedIds.size) }));
  }
  async function loadGallery() {
    const records = await fetchJson("fruit?kind=unsure&most=24");
    selectedIds.clear();
    updateButtonLabel();
    const emptyNote = !records.length && createNote(translate("teach.none_unsure"));
    setChildren(tiles, createSelectableTiles(records, selectedIds, updateButtonLabel), emptyNote);
  }
  async function addSamples() {
    if (!selectedIds.size) throw { word: "teach.gallery_note" };
    await sendJson("POST", "samples", { name: nameInput.value, fruit: [...selectedIds] });
    showToast(translate("teach.added"));
    await Promise.all([loadGallery(), refreshPage()]);
  }
  await loadGallery();
  const header = [translate("teach.gallery"), createIconButton("refresh", translate("refresh"), loadGallery)];
  const controls = createRow(nameInput, createCommandButton(buttonLabel, addSamples));
  return createCard(header, createNote(translate("teach.gallery_note")), tiles, controls);
}

function createTrainingControls(progress, needsSamples, targetCount, refreshPage) {
  if (progress.step === "teaching")
    return createElement("p.lead", { "aria-busy": "true" }, translate("teach.training"));
  const postAndRefresh = (path) => sendJson("POST", path).then(refreshPage);
  const trainButton = createPrimaryButton(translate("teach.train"), () => postAndRefresh("teaching"));
  const topUpButton = createCommandButton(translate("teach.top_up"), () => postAndRefresh("samples/top-up"));
  return [
    needsSamples && createNote(translate("teach.too_few_samples", { count: targetCount })),
    progress.step === "failed" && createErrorAlert(progress),
    createRow(trainButton, needsSamples && topUpButton),
  ];
}

function createModelRow({ name, scores }, isActive, refreshPage) {
  async function activateModel() {
    await sendJson("PUT", "model", { name });
    showToast(translate("teach.switched"));
    await refreshPage();
  }
  const isTaught = "taught_unix_s" in scores;
  const title = isTaught
    ? translate("teach.taught", { time: formatDateTime(scores.taught_unix_s) })
    : isolateText(name);
  const badge = isActive && createElement("span.badge", translate("in_use"));
  const action = badge || createCommandButton(translate("teach.use"), activateModel);
  const header = createRow(createElement("strong", title), createElement("span.spacer"), action);
  const hasAccuracy = Number.isFinite(scores.left_out_accuracy) && scores.classes?.length !== 1;
  const stats = hasAccuracy && [
    createStat(formatPercent(scores.left_out_accuracy, 1), translate("teach.held_out_accuracy")),
    createStat(formatPercent(scores.before_accuracy, 1), translate("teach.previous_accuracy")),
  ];
  const classNames = scores.classes ?? (isActive ? line.status.classes : []);
  const footer = createElement("small.muted", isolateText(classNames.join(" · ")));
  return createElement("div.model", { "data-model": name }, header, stats && createElement("div.stats", stats), footer);
}
