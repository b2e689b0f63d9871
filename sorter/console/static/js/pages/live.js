// The Live page: rates, the annotated camera image, outlet totals and the most recent fruit.

import { startPolling } from "../api.js";
import { createBeltView, createFruitOverlay, createGuides } from "../components/belt-view.js";
import { createHistogram, createOutletDistribution } from "../components/charts.js";
import { showFruitDetails } from "../components/fruit-details.js";
import { createCard, createNote, createStack, createStat } from "../components/layout.js";
import { createDetailsTile } from "../components/tiles.js";
import { createElement, setChildren } from "../dom.js";
import { formatNumber, translate } from "../i18n.js";
import { getOutletNames, line, subscribeToStatus } from "../line-state.js";

export function createLivePage(signal) {
  const [rates, recentTiles] = [createElement("div.stats.rates"), createElement("div.tiles.recent")];
  const [outlets, lengths] = [createElement("div"), createElement("div.grow")];
  subscribeToStatus(signal, (status) => setChildren(rates, createRateStats(status)));
  startPolling("counts", 1000, signal, ({ batch, lengths: lengthBins, last: recentRecords }) => {
    setChildren(outlets, batch ? createOutletTotals(batch.outlets) : createNote(translate("live.no_records")));
    setChildren(lengths, createHistogram(lengthBins));
    // Replacing a tile while it is pressed would lose the click.
    if (!recentTiles.matches(":active")) setChildren(recentTiles, recentRecords.map(createDetailsTile));
  });
  const beltView = createBeltView(signal, (snapshot, overlay) => {
    const fruitOverlays = snapshot.fruit.map((fruit) => createFruitOverlay(fruit, showFruitDetails));
    setChildren(overlay, createGuides(snapshot.size_px), fruitOverlays);
  });
  const cards = [createCard(translate("live.outlets"), outlets), createCard(translate("live.lengths"), lengths)];
  const footerAttributes = { role: "group", "aria-label": translate("live.recent") };
  const footer = createElement("div.full-width", footerAttributes, recentTiles);
  return createElement("div.columns.live", createStack(rates, beltView), createStack(cards), footer);
}

function createRateStats({ metric: hasScale, fruit_per_s, kg_per_h, speed_mm_s, images_per_s }) {
  const formatRate = (value, decimals) => formatNumber(line.isOnline ? value : null, decimals);
  return [
    createStat(formatRate(fruit_per_s, 1), translate("live.fruit_per_s")),
    createStat(formatRate(hasScale ? kg_per_h : null), translate("live.kg_per_h")),
    createStat(formatRate(hasScale && speed_mm_s !== null ? speed_mm_s / 1000 : null, 2), translate("live.speed")),
    createStat(formatRate(images_per_s), translate("live.images_per_s")),
  ];
}

/** Includes the outlets that have no fruit yet. */
function createOutletTotals(rows) {
  const outletNames = new Set([...getOutletNames(), ...rows.map((row) => row.outlet)]);
  const findRow = (outlet) => rows.find((row) => row.outlet === outlet) ?? { outlet, fruit: 0, weight_kg: 0 };
  return createOutletDistribution([...outletNames].map(findRow));
}
