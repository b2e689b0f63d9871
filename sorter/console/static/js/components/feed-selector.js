// Selects what a simulated line puts on its belt.

import { sendJson } from "../api.js";
import { createElement } from "../dom.js";
import { translate } from "../i18n.js";
import { canEdit, line } from "../line-state.js";
import { createSelect } from "./controls.js";
import { showError } from "./dialogs.js";

const formatFeed = (name) => translate(name.startsWith(":") ? `feed.${name.slice(1)}` : "feed.only", { name });

export function createFeedSelector() {
  const { feed } = line.status;
  if (!feed || !canEdit) return null;
  const options = feed.choices.map((name) => [name, formatFeed(name)]);
  const select = createSelect(options, feed.chosen, (name) =>
    sendJson("PUT", "feed", { chosen: name }).catch(showError),
  );
  return createElement("label.row.simulated", createElement("span", translate("feed")), select);
}
