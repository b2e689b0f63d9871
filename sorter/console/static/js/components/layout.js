// Containers and static text elements.

import { createElement, isolateText } from "../dom.js";
import { formatError } from "../i18n.js";
import { getOutletColor } from "../line-state.js";

export const createRow = (...children) => createElement("div.row", children);
export const createStack = (...children) => createElement("div.stack", children);
export const createNote = (text) => createElement("p.note", text);
export const createErrorAlert = (error) => createElement("p.error", { role: "alert", dir: "auto" }, formatError(error));
export const createField = (label, input) => createElement("label.field", createElement("span", label), input);
export const createSection = (title, content) => createElement("div", createElement("h3", title), content);
export const createStat = (value, label) =>
  createElement("div.stat", createElement("strong", value), createElement("span", label));
export const createOutletTag = (outlet) =>
  createElement("span.outlet", { "--color": getOutletColor(outlet) }, isolateText(outlet));

/** `header` is a title, or [title, ...buttons]. */
export function createCard(header, ...content) {
  const [title, ...buttons] = [header].flat();
  return createElement("section.card", createElement("header", createElement("h2", title), buttons), content);
}
