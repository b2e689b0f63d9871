// Editing the region of interest and the lane edges by dragging handles. Axis 0 is x, and axis 1 is y.

import { sendJson } from "../api.js";
import { createSvgElement, setChildren } from "../dom.js";
import { translate } from "../i18n.js";
import { getDiverterOutlets } from "../line-state.js";
import { computeEqualLaneEdges, createBeltView, createGuides, getBeltGeometry, isBeltVertical } from "./belt-view.js";
import { createButton, createPrimaryButton } from "./controls.js";
import { showToast } from "./dialogs.js";
import { createCard, createNote, createRow } from "./layout.js";
import { createPausedFieldset } from "./paused-fieldset.js";

const MIN_SIZE_PX = 32;

const roundAndClamp = (value, min, max) => Math.round(Math.max(min, Math.min(max, value)));

export function createRegionTab(signal) {
  const crossAxis = isBeltVertical() ? 0 : 1;
  let imageSize, geometry, overlay, onDrag;

  /** `side` is 0 for the region's start on `axis`, and 1 for its end. */
  function moveRegionSide(axis, side, positionPx) {
    const { region, laneEdges } = geometry;
    let [start, end] = [region[axis], region[axis] + region[axis + 2]];
    const boundsSum = start + end;
    if (side) end = roundAndClamp(positionPx, start + MIN_SIZE_PX, imageSize[axis]);
    else start = roundAndClamp(positionPx, 0, end - MIN_SIZE_PX);
    if (axis !== crossAxis && getDiverterOutlets().length) {
      // Outlet distances are measured from the region's center, so both sides move symmetrically.
      const minStart = Math.max(0, boundsSum - imageSize[axis]);
      start = roundAndClamp(side ? boundsSum - end : start, minStart, (boundsSum - MIN_SIZE_PX) / 2);
      end = boundsSum - start;
    }
    [region[axis], region[axis + 2]] = [start, end - start];
    if (axis !== crossAxis) return;
    const lastIndex = laneEdges.length - 1;
    geometry.laneEdges = laneEdges.map((edge, index) => roundAndClamp(edge, start + index, end - (lastIndex - index)));
  }

  function moveLaneEdge(index, positionPx) {
    const { region, laneEdges } = geometry;
    const previousEdge = laneEdges[index - 1] ?? region[crossAxis] - 1;
    const nextEdge = laneEdges[index + 1] ?? region[crossAxis] + region[crossAxis + 2] + 1;
    laneEdges[index] = roundAndClamp(positionPx, previousEdge + 1, nextEdge - 1);
  }

  const interpolateRegion = (axis, fraction) => geometry.region[axis] + fraction * geometry.region[axis + 2];

  /** The handle moves along `axis`. On the other axis, it is at `fraction` of the region. */
  function createHandle(className, axis, positionPx, fraction, onMove) {
    const [cx, cy] = axis ? [interpolateRegion(0, fraction), positionPx] : [positionPx, interpolateRegion(1, fraction)];
    const onpointerdown = () => (onDrag = (point) => onMove(point[axis]));
    return createSvgElement("circle", { class: `handle ${className}`, cx, cy, onpointerdown });
  }

  function renderOverlay() {
    const createSideHandle = (axis, side) =>
      createHandle("side", axis, interpolateRegion(axis, side), 0.5, (position) =>
        moveRegionSide(axis, side, position),
      );
    const createLaneHandle = (edge, index) =>
      createHandle("lane", crossAxis, edge, 0.25, (position) => moveLaneEdge(index, position));
    const sideHandles = [0, 1].map((axis) => [createSideHandle(axis, 0), createSideHandle(axis, 1)]);
    const laneHandles = geometry.laneEdges.length > 2 && geometry.laneEdges.map(createLaneHandle);
    setChildren(overlay, createGuides(imageSize, geometry), laneHandles, sideHandles);
  }
  function resetGeometry() {
    geometry = getBeltGeometry(imageSize);
    renderOverlay();
  }
  function equalizeLanes() {
    const { laneEdges } = geometry;
    geometry.laneEdges = computeEqualLaneEdges(laneEdges[0], laneEdges.at(-1) - laneEdges[0], laneEdges.length - 1);
    renderOverlay();
  }
  async function saveGeometry() {
    await sendJson("PUT", "region", { roi: geometry.region, lane_edges_px: geometry.laneEdges });
    showToast(translate("saved"));
  }

  const beltView = createBeltView(signal, (snapshot, svgOverlay) => {
    if (geometry) return;
    [imageSize, overlay] = [snapshot.size_px, svgOverlay];
    resetGeometry();
  });
  beltView.classList.add("editable");
  beltView.addEventListener("pointerdown", (event) => beltView.setPointerCapture(event.pointerId));
  beltView.addEventListener("lostpointercapture", () => (onDrag = null));
  beltView.addEventListener("pointermove", (event) => {
    if (!onDrag) return;
    const point = new DOMPoint(event.clientX, event.clientY).matrixTransform(overlay.getScreenCTM().inverse());
    onDrag([point.x, point.y]);
    renderOverlay();
  });

  const equalizeButton = createButton(translate("region.equal"), equalizeLanes);
  const toolbar = createRow(equalizeButton, createButton(translate("undo"), resetGeometry));
  const saveControl = createPausedFieldset(signal, createPrimaryButton(translate("save"), saveGeometry));
  return [beltView, createCard(translate("setup.region"), createNote(translate("region.note")), toolbar, saveControl)];
}
