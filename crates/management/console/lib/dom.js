// Builds and updates elements. A string only ever becomes a text node or the value of an attribute.

/** @typedef {Record<string, string | number | boolean | null | undefined | ((event: Event) => unknown)>} Attributes */

/** @param {Child} child @returns {(Node | string)[]} */
function flatten(child) {
  if (Array.isArray(child)) return child.flatMap(flatten);
  if (child === null || child === undefined || child === false) return [];
  return [child instanceof Node ? child : String(child)];
}

/** @template {Element} E @param {E} element @param {Attributes} attributes @param {Child} children */
function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") Reflect.set(element, name, value);
    else if (value === true) element.setAttribute(name, "");
    else if (value !== false && value !== null && value !== undefined) element.setAttribute(name, String(value));
  }
  element.append(...flatten(children));
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {Attributes} attributes @param {Child[]} children
 */
export const h = (tag, attributes = {}, ...children) => build(document.createElement(tag), attributes, children);

/** @param {string} tag @param {Attributes} attributes @param {Child[]} children */
export const svg = (tag, attributes = {}, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** @param {string} classes @param {Child[]} children */
export const div = (classes, ...children) => h("div", { class: classes || null }, children);

/** @param {string} classes @param {Child[]} children */
export const span = (classes, ...children) => h("span", { class: classes || null }, children);

/** Replaces all that `parent` holds. @param {Element} parent @param {Child[]} children */
export function fill(parent, ...children) {
  parent.replaceChildren(...flatten(children));
}

/**
 * Makes `parent` hold the likes of `children` with few changes, so that focus, selection and scrolling survive a
 * refresh. Of handlers only `onclick` is carried over, so fields and charts belong outside.
 * @param {Element} parent @param {Child[]} children
 */
export function patch(parent, ...children) {
  patchChildren(parent, h("div", {}, children));
}

/** @param {Node} parent @param {Node} model */
function patchChildren(parent, model) {
  const [existing, wanted] = [[...parent.childNodes], [...model.childNodes]];
  for (const [index, node] of wanted.entries()) {
    if (index < existing.length) patchNode(existing[index], node);
    else parent.appendChild(node);
  }
  for (const node of existing.slice(wanted.length)) node.remove();
}

/** @param {ChildNode} node @param {ChildNode} model */
function patchNode(node, model) {
  if (node instanceof Text && model instanceof Text) {
    if (node.data !== model.data) node.data = model.data;
    return;
  }
  // With another key it is another thing, and a press that began on the old one must not end on the new.
  const isSame = node instanceof Element && model instanceof Element && node.tagName === model.tagName;
  if (!isSame || node.getAttribute("data-key") !== model.getAttribute("data-key")) return node.replaceWith(model);
  for (const name of node.getAttributeNames()) if (!model.hasAttribute(name)) node.removeAttribute(name);
  for (const { name, value } of model.attributes) if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  Reflect.set(node, "onclick", Reflect.get(model, "onclick"));
  patchChildren(node, model);
}
