// The Recipes page: editing, previewing and applying a recipe.

import { fetchJson, sendJson } from "../api.js";
import { createButton, createCommandButton, createIconButton, createPrimaryButton } from "../components/controls.js";
import { createNumberInput, createSelect, createTextInput, createVarietySelect, toOptions } from "../components/controls.js";
import { openDialog, showError, showToast } from "../components/dialogs.js";
import { createCard, createErrorAlert, createField, createNote, createRow, createStack } from "../components/layout.js";
import { openSuggestionDialog } from "../components/limit-suggestion.js";
import { createRecipePreview } from "../components/recipe-preview.js";
import { createRuleForm } from "../components/rule-form.js";
import { createElement, setChildren } from "../dom.js";
import { formatDateTime, translate } from "../i18n.js";
import { getOutletNames } from "../line-state.js";

const getRecipePath = (name) => `recipes/${encodeURIComponent(name)}`;

// The draft survives navigation to another page, as long as the file's revision is unchanged.
let unsavedDraft;

export async function createRecipesPage() {
  const page = createElement("div.columns");
  async function loadRecipe(requestedName) {
    const { names, in_force: activeName } = await fetchJson("recipes");
    const name = names.includes(requestedName) ? requestedName : activeName;
    const file = await fetchJson(getRecipePath(name));
    function reloadRecipe(nextName = name) {
      unsavedDraft = null;
      return loadRecipe(nextName);
    }
    const onSelect = (nextName) => reloadRecipe(nextName).catch(showError);
    const showVersions = () => openVersionsDialog(name, file.versions, reloadRecipe);
    const toolbar = createRow(
      createSelect(toOptions(names), name, onSelect, translate("recipe")),
      file.in_force && createElement("span.badge", translate("in_use")),
      createElement("span.spacer"),
      createButton(translate("recipe.versions"), showVersions, { icon: "clock" }),
    );
    if (file.recipe) setChildren(page, createEditor(name, file, toolbar, reloadRecipe));
    else setChildren(page, createStack(toolbar, createErrorAlert(file)));
  }
  await loadRecipe(unsavedDraft?.name);
  return page;
}

function createEditor(name, file, toolbar, reloadRecipe) {
  const hasDraft = unsavedDraft?.name === name && unsavedDraft.revision === file.revision;
  const recipe = hasDraft ? unsavedDraft.recipe : file.recipe;
  const unsavedNotice = createElement("p.notice", { hidden: !hasDraft }, translate("recipe.unsaved"));
  const [preview, updatePreview] = createRecipePreview(recipe);
  function onChange() {
    unsavedDraft = { name, revision: file.revision, recipe };
    unsavedNotice.hidden = false;
    updatePreview();
  }
  const [ruleForm, onRulesChange] = createRuleForm(recipe, onChange);
  function addRule() {
    recipe.rules.push({ outlet: getOutletNames(recipe.default_outlet)[0] });
    onRulesChange();
  }
  async function applyRecipe() {
    await sendJson("PUT", getRecipePath(name), { recipe, based_on: file.revision, apply: true });
    showToast(translate("recipe.applied"));
    await reloadRecipe();
  }
  const ruleButtons = createRow(
    createButton(translate("rule.add"), addRule, { icon: "plus" }),
    createCommandButton(translate("suggest.title"), () => openSuggestionDialog(recipe, onRulesChange)),
  );
  const saveAsButton = createCommandButton(translate("recipe.save_as"), () => openSaveAsDialog(recipe, reloadRecipe));
  const saveButtons = createRow(createPrimaryButton(translate("recipe.apply"), applyRecipe), saveAsButton);
  const undoButton = createIconButton("refresh", translate("undo"), reloadRecipe);
  const previewCard = createCard([translate("recipe.preview"), undoButton], preview, unsavedNotice, saveButtons);
  const defaultOutletCard = createDefaultOutletCard(recipe, onChange);
  function setVariety(variety) {
    recipe.variety = variety || undefined;
    onChange();
  }
  const varietyRow = createRow(translate("declared_variety"), createVarietySelect(recipe.variety, setVariety));
  const note = createNote(translate("recipe.note"));
  const form = createStack(toolbar, note, ruleForm, ruleButtons, defaultOutletCard, varietyRow);
  return [form, createElement("div.sticky", previewCard)];
}

function createDefaultOutletCard(recipe, onChange) {
  function setOption(key, value) {
    recipe[key] = value;
    onChange();
  }
  const [label, percent] = [translate("recipe.min_confidence"), Number((100 * recipe.min_confidence).toFixed(4))];
  const confidenceInput = createNumberInput(percent, (value) => setOption("min_confidence", value / 100), label);
  const onchange = ({ target }) => setOption("sort_unknown", target.checked);
  const checkbox = createElement("input", { type: "checkbox", checked: recipe.sort_unknown, onchange });
  return createCard(
    translate("recipe.default_outlet", { outlet: recipe.default_outlet }),
    createRow(label, confidenceInput, "%"),
    createElement("label.row", checkbox, translate("recipe.sort_unknown")),
  );
}

function openSaveAsDialog(recipe, reloadRecipe) {
  const nameInput = createTextInput(50);
  async function saveRecipe() {
    const name = nameInput.value.trim();
    if (!/^[^./][^/]*$/.test(name)) throw { word: "refused.name" }; // The name must be a valid URL path segment.
    await sendJson("PUT", getRecipePath(name), { recipe });
    dialog.close();
    showToast(translate("saved"));
    await reloadRecipe(name);
  }
  const buttonRow = createElement("div.row.end", createPrimaryButton(translate("save"), saveRecipe));
  const dialog = openDialog(translate("recipe.save_as"), createField(translate("name"), nameInput), buttonRow);
}

function openVersionsDialog(name, versions, reloadRecipe) {
  async function restoreVersion(version) {
    await sendJson("POST", `${getRecipePath(name)}/restore`, { version });
    dialog.close();
    showToast(translate("recipe.restored"));
    await reloadRecipe();
  }
  const rows = versions.map(({ number, until_unix_s }) => {
    const label = translate("recipe.version", { number, time: formatDateTime(until_unix_s) });
    const restoreButton = createCommandButton(translate("recipe.restore"), () => restoreVersion(number));
    return createRow(label, createElement("span.spacer"), restoreButton);
  });
  const content = rows.length ? rows : createNote(translate("recipe.no_versions"));
  const dialog = openDialog(translate("recipe.versions"), content);
}
