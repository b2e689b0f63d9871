// The camera image, with an SVG overlay for the region, the lanes and the detected fruit.

import { startPolling } from "../api.js";
import { createElement, createSvgElement, setChildren } from "../dom.js";
import { formatQuantity, translate } from "../i18n.js";
import { getOutletColor, line } from "../line-state.js";
import { createNote } from "./layout.js";

const UNDECIDED_COLOR = "#ffffff";
const UNSORTED_COLOR = "#d9480f";

export const isUnsorted = (fruit) => !["sorted", "passed"].includes(fruit.outcome);
export const isBeltVertical = () => ["up", "down"].includes(line.status.belt.direction);

/** Returns the region [x, y, width, height] and the lane edges, in pixels, with the defaults filled in. */
export function getBeltGeometry([imageWidth, imageHeight]) {
  const { roi, lanes: laneCount, lane_edges_px } = line.status.belt;
  const region = roi ?? [0, 0, imageWidth, imageHeight];
  const [start, extent] = isBeltVertical() ? [region[0], region[2]] : [region[1], region[3]];
  return { region: [...region], laneEdges: [...(lane_edges_px ?? computeEqualLaneEdges(start, extent, laneCount))] };
}

export const computeEqualLaneEdges = (start, extent, laneCount) =>
  Array.from({ length: laneCount + 1 }, (_, index) => Math.round(start + (index * extent) / laneCount));

/** Returns SVG paths for the mask outside the region, the lane edges and the counting line. */
export function createGuides(imageSize, { region, laneEdges } = getBeltGeometry(imageSize)) {
  const [[x, y, width, height], [imageWidth, imageHeight]] = [region, imageSize];
  const maskPath = `M0 0h${imageWidth}v${imageHeight}H0zM${x} ${y}h${width}v${height}H${x}z`;
  const edgePaths = laneEdges.map((edge) => (isBeltVertical() ? `M${edge} ${y}v${height}` : `M${x} ${edge}h${width}`));
  const countingPath = isBeltVertical() ? `M${x} ${y + height / 2}h${width}` : `M${x + width / 2} ${y}v${height}`;
  return [
    createSvgElement("path", { class: "roi-mask", d: maskPath }),
    createSvgElement("path", { class: "lane-edge", d: edgePaths.join("") }),
    createSvgElement("path", { class: "counting-line", d: countingPath }),
  ];
}

/** `renderOverlay` receives each /belt response and the SVG overlay, whose coordinates are camera pixels. */
export function createBeltView(signal, renderOverlay) {
  const image = createElement("img", { alt: translate("live.belt"), draggable: "false" });
  const overlay = createSvgElement("svg");
  const container = createElement("div.belt", { dir: "ltr" }, createNote(translate("live.no_image")));
  startPolling("belt", 250, signal, (snapshot) => {
    if (!snapshot) return;
    if (!image.isConnected) setChildren(container, image, overlay);
    image.src = snapshot.picture;
    overlay.setAttribute("viewBox", `0 0 ${snapshot.size_px.join(" ")}`);
    overlay.style.setProperty("--pixel-size", `${Math.max(...snapshot.size_px) / 960}px`);
    renderOverlay(snapshot, overlay);
  });
  return container;
}

export function createFruitOverlay(fruit, onSelect) {
  const outline = createSvgElement("polygon", { points: fruit.outline_px.join(" ") });
  if (!fruit.outcome) return createSvgElement("g", { class: "detection", "--color": UNDECIDED_COLOR }, outline);
  const [xs, ys] = [0, 1].map((axis) => fruit.outline_px.map((point) => point[axis]));
  const x = (Math.min(...xs) + Math.max(...xs)) / 2;
  const color = isUnsorted(fruit) ? UNSORTED_COLOR : getOutletColor(fruit.outlet);
  const outletText = isUnsorted(fruit) ? translate(`outcome.${fruit.outcome}`) : fruit.outlet;
  const lengthText = fruit.length_mm ? ` ${formatQuantity(fruit.length_mm, "mm")}` : "";
  const labels = [
    createSvgElement("text", { class: "outlet-label", x, y: Math.min(...ys), dy: "-0.5em" }, outletText),
    createSvgElement("text", { x, y: Math.max(...ys), dy: "1.3em" }, `${fruit.variety ?? ""}${lengthText}`),
  ];
  const onpointerdown = () => onSelect(fruit.id);
  return createSvgElement("g", { class: "detection", "--color": color, onpointerdown }, outline, labels);
}
