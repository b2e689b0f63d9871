// Signing in and out, and the language selector.

import { sendJson } from "../api.js";
import { createElement } from "../dom.js";
import { LANGUAGES, language, setLanguage, translate } from "../i18n.js";
import { canEdit, session } from "../line-state.js";
import { createButton, createSelect } from "./controls.js";
import { openDialog, showError } from "./dialogs.js";
import { createField, createNote } from "./layout.js";

export const createLanguageSelect = () =>
  createSelect(Object.entries(LANGUAGES), language, setLanguage, translate("language"));

export function createSignInForm() {
  const input = createElement("input", { type: "password", autocomplete: "current-password", required: true });
  function onsubmit(event) {
    event.preventDefault();
    sendJson("POST", "session", { password: input.value }).then(() => location.reload(), showError);
  }
  const submitButton = createElement("button.primary", translate("access.sign_in"));
  return createElement("form.stack", { onsubmit }, createField(translate("access.password"), input), submitButton);
}

export function createSessionButton() {
  if (!session.guarded) return null;
  const label = translate(canEdit ? "access.sign_out" : "access.sign_in");
  const signOut = () => sendJson("DELETE", "session").then(() => location.reload());
  const openSignInDialog = () => openDialog(label, createNote(translate("refused.change")), createSignInForm());
  return createButton(label, canEdit ? signOut : openSignInDialog, { icon: "lock" });
}
