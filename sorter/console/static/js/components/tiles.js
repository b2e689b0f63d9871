// Clickable fruit thumbnails.

import { createElement, isolateText } from "../dom.js";
import { formatQuantity, translate } from "../i18n.js";
import { isUnsorted } from "./belt-view.js";
import { showFruitDetails } from "./fruit-details.js";
import { createOutletTag } from "./layout.js";

function createTile(fruit, onclick) {
  const alt = fruit.variety ?? translate("page.fruit");
  const image = createElement("img", { src: fruit.picture, "--image-background": fruit.backdrop, alt });
  const caption = fruit.length_mm ? formatQuantity(fruit.length_mm, "mm", 1) : isolateText(fruit.variety ?? "");
  const children = [image, fruit.outcome && createOutcomeLabel(fruit), createElement("small", caption)];
  return createElement("button.tile", { type: "button", "data-id": fruit.id, onclick }, children);
}

const createOutcomeLabel = (fruit) =>
  isUnsorted(fruit)
    ? createElement("span.unsorted", translate(`outcome.${fruit.outcome}`))
    : createOutletTag(fruit.outlet);

export const createDetailsTile = (fruit) => createTile(fruit, () => showFruitDetails(fruit.id));

/** A click on a tile toggles its id in the set `selectedIds`. */
export function createSelectableTiles(records, selectedIds, onChange) {
  return records.map((fruit) =>
    createTile(fruit, ({ currentTarget }) => {
      if (!selectedIds.delete(fruit.id)) selectedIds.add(fruit.id);
      currentTarget.ariaPressed = String(selectedIds.has(fruit.id));
      onChange?.();
    }),
  );
}
