// Bar charts and histograms, built from HTML elements.

import { createElement } from "../dom.js";
import { formatNumber, formatPercent, formatWeight, translate } from "../i18n.js";
import { getOutletColor } from "../line-state.js";
import { createNote, createOutletTag } from "./layout.js";

export const createBar = (fraction, color, className = "") =>
  createElement("div.bar", { class: className, "--fraction": fraction || 0, "--color": color });

export const sumColumn = (rows, key) => rows.reduce((total, row) => total + row[key], 0);

/** Each row has `fruit` (a count) and `weight_kg`. A row with an `outlet` is drawn in that outlet's color. */
export function createDistribution(rows, createLabel) {
  const totalCount = sumColumn(rows, "fruit");
  const createCells = (row) => [
    createElement("span.label", createLabel(row)),
    createElement("span.muted", row.weight_kg ? formatWeight(row.weight_kg) : ""),
    createElement("span.muted", totalCount ? formatPercent(row.fruit / totalCount) : ""),
    createElement("strong", formatNumber(row.fruit)),
    createBar(row.fruit / totalCount, getRowColor(row)),
  ];
  return createElement("div.distribution", rows.map(createCells));
}

const getRowColor = (row) => row.outlet && getOutletColor(row.outlet);

export const createOutletDistribution = (rows) => createDistribution(rows, (row) => createOutletTag(row.outlet));

/** `bins` are { from, fruit }, 1 mm wide. Bins with an `outlet` are stacked, each in that outlet's color. */
export function createHistogram(bins) {
  if (!bins.length) return createNote(translate("live.no_sizes"));
  const binStarts = bins.map((bin) => bin.from);
  const tickInterval = Math.max(...binStarts) - Math.min(...binStarts) > 50 ? 20 : 5;
  const axisStart = tickInterval * Math.floor(Math.min(...binStarts) / tickInterval);
  const binsByColumn = Array.from({ length: Math.max(...binStarts) + 2 - axisStart }, () => []);
  for (const bin of bins) binsByColumn[bin.from - axisStart].push(bin);
  const maxCount = Math.max(...binsByColumn.map((columnBins) => sumColumn(columnBins, "fruit")));
  const createSegment = (bin) =>
    createElement("i", { "--fraction": bin.fruit / maxCount, "--color": getRowColor(bin) });
  const compareByOutlet = (left, right) => getOutletColor(left.outlet).localeCompare(getOutletColor(right.outlet));
  const columns = binsByColumn.map((columnBins, index) => {
    const tickLabel = index % tickInterval ? null : axisStart + index;
    return createElement("div", { "data-tick": tickLabel }, columnBins.sort(compareByOutlet).map(createSegment));
  });
  const attributes = { dir: "ltr", role: "img", "aria-label": translate("measure.length_mm") };
  return createElement("div.histogram", attributes, columns);
}
