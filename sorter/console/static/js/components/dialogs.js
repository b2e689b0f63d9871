// Toasts and modal dialogs.

import { createElement } from "../dom.js";
import { formatError, translate } from "../i18n.js";
import { createIcon } from "./icons.js";

let currentToast;

export function showToast(text, isError = false) {
  currentToast?.remove();
  const [className, role, durationMs] = isError ? ["failure", "alert", 15_000] : ["success", "status", 4000];
  const toast = createElement(`div.toast.${className}`, { role, dir: "auto", onclick: () => toast.remove() }, text);
  setTimeout(() => toast.remove(), durationMs);
  (document.querySelector("dialog[open]") ?? document.body).append((currentToast = toast));
}

export function showError(error) {
  if (error instanceof Error) console.error(error);
  showToast(formatError(error), true);
}

export function openDialog(title, ...content) {
  const closeAttributes = { "aria-label": translate("close"), onclick: () => dialog.close() };
  const closeButton = createElement("button.borderless", closeAttributes, createIcon("close"));
  const header = createElement("header", createElement("h2", title), closeButton);
  const dialog = createElement("dialog", { onclose: () => dialog.remove() }, header, content);
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

export const openWideDialog = (title, ...content) => Object.assign(openDialog(title, content), { className: "wide" });

/** Resolves with true if the user confirms. */
export function requestConfirmation(question, confirmText) {
  const cancelButton = createElement("button", { onclick: () => dialog.close() }, translate("cancel"));
  const confirmButton = createElement("button.primary", { onclick: () => dialog.close("confirmed") }, confirmText);
  const dialog = openDialog(question, createElement("div.row.end", cancelButton, confirmButton));
  return new Promise((resolve) => dialog.addEventListener("close", () => resolve(dialog.returnValue === "confirmed")));
}
