// Buttons and inputs.

import { createElement, isolateText } from "../dom.js";
import { translate } from "../i18n.js";
import { canEdit, line, refreshStatus } from "../line-state.js";
import { showError } from "./dialogs.js";
import { createIcon } from "./icons.js";

/** The button ignores clicks until `action` settles, and shows the error if it rejects. */
export function createButton(text, action, { variant, icon, disabled, label } = {}) {
  async function onclick() {
    if (button.ariaBusy) return;
    button.ariaBusy = "true";
    try {
      await action();
    } catch (error) {
      showError(error);
    }
    button.ariaBusy = null;
  }
  const attributes = { type: "button", class: variant, disabled, "aria-label": label, onclick };
  const button = createElement("button", attributes, icon && createIcon(icon), text);
  return button;
}

export const createIconButton = (icon, label, action, disabled) =>
  createButton(null, action, { variant: "borderless", icon, label, disabled });

/** A button that changes the line: it requires the edit permission, and refreshes the status afterward. */
export function createCommandButton(text, action, options = {}) {
  async function runAndRefresh() {
    await action();
    await refreshStatus();
  }
  return createButton(text, runAndRefresh, { ...options, disabled: !canEdit });
}

export const createPrimaryButton = (text, action) => createCommandButton(text, action, { variant: "primary" });

/** `options` are [value, text] pairs. */
export function createSelect(options, selectedValue, onChange, label) {
  const createOption = ([value, text]) => createElement("option", { value, selected: value === selectedValue }, text);
  const onchange = ({ target }) => onChange?.(target.value);
  return createElement("select", { "aria-label": label, onchange }, options.map(createOption));
}

export const toOptions = (names) => names.map((name) => [name, name]);

/** A choice among the model's classes, whose first option, with the value "", declares no variety. */
export function createVarietySelect(selectedName, onChange) {
  const options = [["", translate("batch.none")], ...toOptions(line.status.classes)];
  return createSelect(options, selectedName, onChange, translate("declared_variety"));
}

/** `onChange` receives undefined for an empty input, and NaN for text that is not a number. */
export function createNumberInput(value, onChange, label, placeholder) {
  const readValue = (input) => (input.value || input.validity.badInput ? input.valueAsNumber : undefined);
  const attributes = { type: "number", step: "any", dir: "ltr", value, placeholder, "aria-label": label };
  return createElement("input.number", { ...attributes, oninput: ({ target }) => onChange?.(readValue(target)) });
}

export const createTextInput = (maxLength, attributes) =>
  createElement("input", { type: "text", dir: "auto", maxlength: maxLength, ...attributes });

export const createChip = (text, isPressed, onclick) =>
  createElement("button.chip", { type: "button", "aria-pressed": String(isPressed), onclick }, text);

/** A multiple choice among `names`. `onChange` receives the selected names. */
export function createToggleChips(names, selectedNames, onChange) {
  return names.map((name) =>
    createChip(isolateText(name), selectedNames.includes(name), ({ currentTarget }) => {
      selectedNames = names.filter((candidate) => selectedNames.includes(candidate) !== (candidate === name));
      currentTarget.ariaPressed = String(selectedNames.includes(name));
      onChange(selectedNames);
    }),
  );
}
