// A form that edits a recipe's rules in place.

import { createElement, isolateText, setChildren } from "../dom.js";
import { formatNumber, formatUnit, translate } from "../i18n.js";
import { getOutletColor, getOutletNames, line } from "../line-state.js";
import { createIconButton, createNumberInput, createSelect, createToggleChips, toOptions } from "./controls.js";
import { createRow } from "./layout.js";
import { getAvailableMeasures, getRuleMeasures, toMeasureOptions } from "./measures.js";

/** Calls `onChange` after each edit. Returns the element, and a function to call after changing `recipe.rules`. */
export function createRuleForm(recipe, onChange) {
  const ruleList = createElement("ol.rules");
  const renderRules = () => setChildren(ruleList, recipe.rules.map(createRuleCard));
  function onRulesChange() {
    renderRules();
    onChange();
  }
  const withRerender = (edit) => (value) => {
    edit(value);
    onRulesChange();
  };

  function createRuleCard(rule, index) {
    const { rules } = recipe;
    const createMover = (offset) => withRerender(() => rules.splice(index + offset, 0, ...rules.splice(index, 1)));
    const removeRule = withRerender(() => rules.splice(index, 1));
    const setOutlet = withRerender((outlet) => (rule.outlet = outlet));
    const addInterval = withRerender((measureName) => (rule[measureName] = {}));
    const unusedMeasures = getAvailableMeasures().filter(({ name }) => !(name in rule));
    const measureOptions = [["", translate("rule.add_limit")], ...toMeasureOptions(unusedMeasures)];
    const header = createElement(
      "header",
      createElement("strong", translate("rule.number", { number: formatNumber(index + 1) })),
      createSelect(toOptions(getOutletNames(recipe.default_outlet)), rule.outlet, setOutlet, translate("outlet")),
      createSelect(measureOptions, "", addInterval, translate("rule.add_limit")),
      createElement("span.spacer"),
      createIconButton("up", translate("rule.up"), createMover(-1), index === 0),
      createIconButton("down", translate("rule.down"), createMover(1), index === rules.length - 1),
      createIconButton("trash", translate("remove"), removeRule),
    );
    const classesByTrait = [[null, line.status.classes], ...Object.entries(line.status.traits)];
    const classRows = classesByTrait.map(([trait, classNames]) => createClassRow(rule, trait, classNames));
    const intervalRows = getRuleMeasures(rule).map((measure) => createIntervalRow(rule, measure));
    return createElement("li.rule", { "--color": getOutletColor(rule.outlet) }, header, classRows, intervalRows);
  }

  /** `trait` is null for the variety. With no class selected, the rule matches every class. */
  function createClassRow(rule, trait, classNames) {
    function setClasses(selectedNames) {
      const conditions = trait ? (rule.traits ??= {}) : rule;
      if (selectedNames.length) conditions[trait ?? "variety"] = selectedNames;
      else delete conditions[trait ?? "variety"];
      onChange();
    }
    const chips = createToggleChips(classNames, (trait ? rule.traits?.[trait] : rule.variety) ?? [], setClasses);
    return createRow(trait && createElement("span.row-label", isolateText(trait)), chips);
  }

  function createIntervalRow(rule, { name, unit }) {
    const [interval, label] = [rule[name], translate(`measure.${name}`)];
    const limitFields = ["min", "below"].map((key) => {
      function setLimit(value) {
        interval[key] = value;
        onChange();
      }
      const input = createNumberInput(interval[key], setLimit, `${label} ${translate(`rule.${key}`)}`, "–");
      return [createElement("span.muted", translate(`rule.${key}`)), input];
    });
    const removeInterval = withRerender(() => delete rule[name]);
    const removeButton = createIconButton("close", translate("remove"), removeInterval);
    const unitLabel = createElement("span.muted", formatUnit(unit));
    return createRow(createElement("span.row-label", label), limitFields, unitLabel, removeButton);
  }

  renderRules();
  return [ruleList, onRulesChange];
}
