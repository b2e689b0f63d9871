// The Fruit page: a filtered gallery of recent fruit, each of which opens its details.

import { fetchJson } from "../api.js";
import { createButton, createChip } from "../components/controls.js";
import { showError } from "../components/dialogs.js";
import { createCard, createNote, createOutletTag, createRow } from "../components/layout.js";
import { createDetailsTile } from "../components/tiles.js";
import { createElement, setChildren } from "../dom.js";
import { translate } from "../i18n.js";
import { getOutletNames } from "../line-state.js";

export async function createFruitPage() {
  const [filterRow, tiles] = [createRow(), createElement("div.tiles")];
  const filters = [
    { label: translate("fruit.all"), query: { kind: "all" } },
    ...getOutletNames().map((outlet) => ({ label: createOutletTag(outlet), query: { outlet } })),
    { label: translate("fruit.unsorted"), query: { kind: "unsorted" } },
  ];
  let activeQuery = filters[0].query;
  const createFilterChip = ({ label, query }) =>
    createChip(label, query === activeQuery, () => loadGallery(query).catch(showError));
  async function loadGallery(query = activeQuery) {
    activeQuery = query;
    setChildren(filterRow, filters.map(createFilterChip));
    const records = await fetchJson(`fruit?${new URLSearchParams({ ...query, most: 60 })}`);
    if (query !== activeQuery) return;
    setChildren(tiles, records.length ? records.map(createDetailsTile) : createNote(translate("fruit.none")));
  }
  await loadGallery();
  const refreshButton = createButton(translate("refresh"), loadGallery, { icon: "refresh" });
  return createCard([translate("fruit.title"), refreshButton], filterRow, tiles);
}
