// Live sharpness and exposure readings, for adjusting the lens.

import { startPolling } from "../api.js";
import { createElement, setChildren } from "../dom.js";
import { formatNumber, formatPercent, translate } from "../i18n.js";
import { createBeltView, createGuides } from "./belt-view.js";
import { createBar } from "./charts.js";
import { createCard, createNote, createStack } from "./layout.js";

const PEAK_DECAY = 0.998; // Applied at each reading, so that an outlier does not remain the peak.

export function createCameraTab(signal) {
  const focusCrop = createElement("img.focus-crop", { alt: translate("camera.focus") });
  const [focusPanel, exposurePanel] = [createStack(), createStack()];
  let peakSharpness = 0;
  startPolling("camera", 400, signal, (quality) => {
    if (!quality) return;
    const { sharpness } = quality;
    focusCrop.src = quality.core;
    peakSharpness = Math.max(peakSharpness * PEAK_DECAY, sharpness ?? 0);
    const readings = { current: formatNumber(100 * sharpness), best: formatNumber(100 * peakSharpness) };
    const text = sharpness === null ? translate("camera.no_edges") : translate("camera.sharpness", readings);
    setChildren(focusPanel, createBar(sharpness / peakSharpness, "var(--green)"), createElement("strong", text));
    setChildren(exposurePanel, createExposureSummary(quality));
  });
  const beltView = createBeltView(signal, ({ size_px }, overlay) => setChildren(overlay, createGuides(size_px)));
  const focusCard = createCard(
    translate("camera.focus"),
    focusCrop,
    focusPanel,
    createNote(translate("camera.focus_note")),
  );
  return [createStack(beltView, createCard(translate("camera.exposure"), exposurePanel)), focusCard];
}

function createExposureSummary({ histogram, exposure, clipped }) {
  const barHeights = histogram.map((fraction) => Math.sqrt(fraction / Math.max(...histogram)));
  const columns = barHeights.map((height) => createElement("div", createElement("i", { "--fraction": height })));
  return [
    createElement("div.histogram.exposure", { dir: "ltr" }, columns),
    createElement(exposure === "good" ? "strong" : "p.error", translate(`camera.${exposure}`)),
    createNote(translate("camera.clipped", { percent: formatPercent(clipped, 1) })),
  ];
}
