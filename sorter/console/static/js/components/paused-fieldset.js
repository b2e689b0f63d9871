// A fieldset that is enabled only while the line is paused. The server enforces the same condition.

import { createElement } from "../dom.js";
import { translate } from "../i18n.js";
import { subscribeToStatus } from "../line-state.js";
import { createStack } from "./layout.js";

export function createPausedFieldset(signal, ...controls) {
  const notice = createElement("p.notice", translate("refused.sorting"));
  const fieldset = createElement("fieldset.stack", controls);
  subscribeToStatus(signal, ({ state }) => {
    notice.hidden = state === "paused";
    fieldset.disabled = state !== "paused";
  });
  return createStack(notice, fieldset);
}
