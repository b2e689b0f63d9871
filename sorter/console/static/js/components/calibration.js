// The guided calibration.

import { sendJson, startPolling } from "../api.js";
import { createElement, createSvgElement, renderIfChanged, setChildren } from "../dom.js";
import { formatQuantity, translate } from "../i18n.js";
import { line } from "../line-state.js";
import { createBeltView } from "./belt-view.js";
import { createBar } from "./charts.js";
import { createCommandButton, createNumberInput, createPrimaryButton, createTextInput } from "./controls.js";
import { showToast } from "./dialogs.js";
import { createIcon } from "./icons.js";
import { createCard, createErrorAlert, createField, createNote, createRow, createStack, createStat } from "./layout.js";
import { createPausedFieldset } from "./paused-fieldset.js";

// The 3 × 3 regions of the image in row-major order, and their boundaries as fractions of its size.
const REGIONS = ["top left", "top", "top right", "left", "middle", "right", "bottom left", "bottom", "bottom right"];
const REGION_BOUNDARIES = [0, 0.25, 0.75, 1];
const SIMULATED_FEED_BY_STEP = { belt: ":target_lying", hand: ":target_held" };

export function createCalibrationTab(signal) {
  const panel = createStack();
  let progress = { step: "idle" };
  const refreshProgress = startPolling("calibration", 500, signal, (latest) => {
    if (line.status.feed && latest.step !== progress.step && latest.step !== "solving") {
      sendJson("PUT", "feed", { chosen: SIMULATED_FEED_BY_STEP[latest.step] ?? ":mixed" }).catch(() => {});
    }
    progress = latest;
    renderIfChanged(panel, progress, () => renderStep(progress, refreshProgress));
  });
  const beltView = createBeltView(signal, ({ size_px }, overlay) => {
    const highlights = progress.bare?.map((region) => createUncoveredRegion(region, size_px));
    setChildren(overlay, highlights);
  });
  return [beltView, createCard(translate("setup.calibration"), createPausedFieldset(signal, panel))];
}

function createUncoveredRegion(region, [imageWidth, imageHeight]) {
  const [column, row] = [REGIONS.indexOf(region) % 3, Math.floor(REGIONS.indexOf(region) / 3)];
  const [x, y] = [REGION_BOUNDARIES[column] * imageWidth, REGION_BOUNDARIES[row] * imageHeight];
  const [right, bottom] = [REGION_BOUNDARIES[column + 1] * imageWidth, REGION_BOUNDARIES[row + 1] * imageHeight];
  return createSvgElement("rect", { class: "uncovered-region", x, y, width: right - x, height: bottom - y });
}

function renderStep(progress, refreshProgress) {
  const { step, views, wanted: target } = progress;
  if (step === "idle") return createStartForm(refreshProgress);
  if (step === "failed") return [createErrorAlert(progress), createStartForm(refreshProgress)];
  if (step === "solving") return createElement("p.lead", translate("working"));
  const cancelCalibration = () => sendJson("DELETE", "calibration").then(refreshProgress);
  const cancelButton = createCommandButton(translate("cancel"), cancelCalibration);
  if (step === "done") return createResultSummary(progress, cancelButton, refreshProgress);
  const instruction = createElement("p.lead", translate(`calibration.${step}`));
  if (step === "belt") return [instruction, cancelButton];
  const finishCapture = () => sendJson("POST", "calibration/finish");
  return [
    instruction,
    createBar(Math.min(1, views / target), "var(--green)"),
    createNote(translate("calibration.views", { views, target })),
    createRow(createCommandButton(translate("calibration.finish"), finishCapture), cancelButton),
  ];
}

function createStartForm(refreshProgress) {
  const [widthInput, heightInput, thicknessInput] = [createNumberInput(), createNumberInput(), createNumberInput(0)];
  const targetInput = createTextInput(80, { placeholder: "charuco:9x7:24:18:DICT_5X5_100" });
  async function startCalibration() {
    const hasPrintedSize = widthInput.value || heightInput.value;
    const printed_mm = hasPrintedSize ? [widthInput.valueAsNumber, heightInput.valueAsNumber] : null;
    const thickness_mm = Number(thicknessInput.value);
    await sendJson("POST", "calibration", { target: targetInput.value || null, printed_mm, thickness_mm });
    await refreshProgress();
  }
  const sizeFields = createRow(
    createField(translate("calibration.across"), widthInput),
    createField(translate("calibration.down"), heightInput),
    createField(translate("calibration.thickness"), thicknessInput),
  );
  const optionalFields = createStack(sizeFields, createField(translate("calibration.other"), targetInput));
  const steps = ["print", "lay", "start_note"].map((step) => createElement("li", translate(`calibration.${step}`)));
  const linkAttributes = { href: "api/target.pdf", download: "target.pdf" };
  return [
    createElement("ol.steps", steps),
    createElement("a.button", linkAttributes, createIcon("download"), translate("calibration.target")),
    createElement("details", createElement("summary", translate("calibration.more")), optionalFields),
    createPrimaryButton(translate("calibration.start"), startCalibration),
  ];
}

function createResultSummary({ held_out_mm, height_mm, warnings }, cancelButton, refreshProgress) {
  async function applyCalibration() {
    await sendJson("POST", "calibration/apply");
    showToast(translate("saved"));
    await refreshProgress();
  }
  const errorStat = createStat(formatQuantity(held_out_mm, "mm", 3), translate("calibration.error"));
  const heightStat = createStat(formatQuantity(height_mm, "mm"), translate("calibration.height"));
  return [
    createElement("div.stats", errorStat, heightStat),
    warnings.map((warning) => createElement("p.notice", { lang: "en", dir: "ltr" }, warning)),
    createRow(createPrimaryButton(translate("calibration.apply"), applyCalibration), cancelButton),
  ];
}
