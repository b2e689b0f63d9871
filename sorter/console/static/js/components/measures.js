// The measures that the server declares in the status, and rule conditions as text.

import { formatAlternatives, formatNumber, formatUnit, translate } from "../i18n.js";
import { line } from "../line-state.js";

const hasScale = () => line.status.metric;
const isAvailable = ({ name, requires_scale }) =>
  (hasScale() || !requires_scale) && !line.status.unavailable_measures.includes(name);

export const getAvailableMeasures = () => line.status.measures.filter(isAvailable);
export const getRuleMeasures = (rule) => line.status.measures.filter(({ name }) => name in rule);
export const toMeasureOptions = (measures) => measures.map(({ name }) => [name, translate(`measure.${name}`)]);

export function formatConditions(rule) {
  const formatLimit = ([key, value]) => `${translate(`rule.${key}`)} ${formatNumber(value, value % 1 ? 2 : 0)}`;
  const intervals = getRuleMeasures(rule).map(({ name, unit }) => {
    const limits = Object.entries(rule[name]).map(formatLimit);
    return [translate(`measure.${name}`), ...limits, formatUnit(unit)].join(" ").trim();
  });
  const classLists = [rule.variety, ...Object.values(rule.traits ?? {})].filter(Boolean).map(formatAlternatives);
  return [...classLists, ...intervals].join(" · ") || translate("rule.any");
}
