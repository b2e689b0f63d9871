// DOM construction. Strings become text nodes and are never parsed as HTML, so user input cannot inject markup.

const DOM_PROPERTIES = new Set(["value", "checked", "selected"]);

/** If the first item of `content` is a plain object, it holds the attributes. The other items are children. */
function populateElement(element, content) {
  const attributes = content[0]?.constructor === Object ? content.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (value === null || value === undefined || value === false) continue;
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name.startsWith("--")) element.style.setProperty(name, value);
    else if (DOM_PROPERTIES.has(name)) element[name] = value;
    else element.setAttribute(name, value === true ? "" : value);
  }
  return setChildren(element, content);
}

/** Example: createElement("p.note.wide", { id: "x" }, "text", child, [children]). The attributes are optional. */
export function createElement(selector, ...content) {
  const [tagName, ...classNames] = selector.split(".");
  const element = populateElement(document.createElement(tagName), content);
  element.classList.add(...classNames);
  return element;
}

export const createSvgElement = (tagName, ...content) =>
  populateElement(document.createElementNS("http://www.w3.org/2000/svg", tagName), content);

export function setChildren(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

const renderedStates = new WeakMap();

/** Calls `render` only if `state` changed, because replacing a button while it is pressed loses the click. */
export function renderIfChanged(element, state, render) {
  const stateJson = JSON.stringify(state);
  if (renderedStates.get(element) !== stateJson) setChildren(element, render());
  renderedStates.set(element, stateJson);
}

/** Wraps user-entered text, whose direction may differ from the page's. */
export const isolateText = (text) => createElement("bdi", text);
