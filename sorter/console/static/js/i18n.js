// Translated messages, and locale-aware formatting.

export const LANGUAGES = { en: "English", fr: "Français", ar: "العربية" };

const preferredLanguages = [localStorage.getItem("language"), ...navigator.languages.map((tag) => tag.slice(0, 2))];
export const language = preferredLanguages.find((code) => Object.hasOwn(LANGUAGES, code)) ?? "en";
const messages = await (await fetch(`translations/${language}.json`)).json();
const locale = `${language === "en" ? "en-GB" : language}-u-nu-latn`;

document.documentElement.lang = language;
document.documentElement.dir = language === "ar" ? "rtl" : "ltr";

export function setLanguage(code) {
  localStorage.setItem("language", code);
  location.reload();
}

const addBidiIsolates = (text) => (language === "ar" ? `\u2068${text}\u2069` : text);

export function translate(key, parameters = {}) {
  if (!(key in messages)) console.error(`Missing translation for the message key ${key}`);
  return (messages[key] ?? key).replace(/\{(\w+)\}/g, (_, name) => addBidiIsolates(parameters[name]));
}

const numberFormatsByDecimals = [];

export function formatNumber(value, decimals = 0) {
  if (value === null || value === undefined) return "–";
  const options = { minimumFractionDigits: decimals, maximumFractionDigits: decimals };
  return (numberFormatsByDecimals[decimals] ??= new Intl.NumberFormat(locale, options)).format(value);
}

export const formatUnit = (unit) => (unit ? translate(`unit.${unit}`) : "");
export const formatQuantity = (value, unit, decimals) => `${formatNumber(value, decimals)} ${formatUnit(unit)}`;
export const formatWeight = (weightKg) => formatQuantity(weightKg, "kg", weightKg < 100 ? 1 : 0);
export const formatPercent = (fraction, decimals) =>
  translate("unit.percent", { value: formatNumber(100 * fraction, decimals) });
export const formatDateTime = (unixS) =>
  new Date(1000 * unixS).toLocaleString(locale, { dateStyle: "medium", timeStyle: "short" });
export const formatAlternatives = (items) =>
  new Intl.ListFormat(locale, { type: "disjunction" }).format(items.map(addBidiIsolates));

/** Errors with a message key (`word`) are translated. The others come from the line, in English. */
export const formatError = (error) => (error.word ? translate(error.word) : (error.error ?? String(error)));
