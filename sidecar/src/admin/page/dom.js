// Builds the page. Strings only ever become text nodes, so no name from Consul can become markup.

import { dateAndTime } from "./format.js";

/** @import { Content, Level } from "./types" */
/** @typedef {Record<string, string | number | boolean>} Attributes */

const COLOURS = 6;

/** @type {(id: string) => HTMLElement} */
export function byId(id) {
  const element = document.getElementById(id);
  if (!element) throw new Error(`the page has no #${id}`);
  return element;
}

/** @type {(content: Content) => (Node | string)[]} */
const flatten = (content) => (Array.isArray(content) ? content.flatMap(flatten) : content ? [content] : []);

/** @type {<E extends Element>(element: E, attributes: Attributes, children: Content) => E} */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  element.append(...flatten(children));
  return element;
}

/** @type {(tag: string, attributes: Attributes, ...children: Content[]) => HTMLElement} */
export const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);

/** @type {(tag: string, attributes: Attributes, ...children: Content[]) => SVGElement} */
export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/**
 * Isolates a text, so that right-to-left marks in it cannot reorder the words around it.
 * @type {(text: string) => Content}
 */
export const foreign = (text) => text && html("bdi", {}, text);

/** @type {(level: Level, text: string) => Content} */
export const badge = (level, text) => html("span", { class: `badge ${level}` }, text);

/** @type {(...text: Content[]) => Content} */
export const note = (...text) => html("p", { class: "dim" }, text);

/** @type {(time: string) => Content} */
export const clock = (time) => html("time", { datetime: time, title: time }, dateAndTime(time));

/** @type {(position: number) => string} */
export const colour = (position) => `v${position % COLOURS}`;

/** @type {(app: string) => string} */
export const addressOf = (app) => `#${new URLSearchParams({ app })}`;

/** @type {(pairs: ([string, string] | null | false)[]) => Content} */
export const terms = (pairs) => pairs.map((pair) => pair && html("div", {}, html("dt", {}, pair[0]), html("dd", {}, foreign(pair[1]))));

/** @type {(headings: string[], rows: Content[][]) => Content} */
export const table = (headings, rows) => html("table", {},
  html("thead", {}, html("tr", {}, headings.map((heading) => html("th", {}, heading)))),
  html("tbody", {}, rows.map((cells) => html("tr", {}, cells.map((cell, at) => html("td", { "data-heading": headings[at] }, cell))))));

/**
 * Changes the elements that are there, and replaces none. So a click, the focus and a selection last.
 * @type {(id: string, ...children: Content[]) => void}
 */
export function show(id, ...children) {
  const focused = document.activeElement;
  patchChildren(byId(id), html("div", {}, children));
  // An element loses the focus when it is moved.
  if (focused !== document.activeElement && focused instanceof HTMLElement) focused.focus({ preventScroll: true });
}

/** @type {(node: Node) => string | undefined} */
const keyOf = (node) => (node instanceof HTMLElement ? node.dataset.key : undefined);

/**
 * A child with `data-key` is matched by that key, and any other by its position.
 * @type {(parent: Element, wanted: Element) => void}
 */
function patchChildren(parent, wanted) {
  const keyed = new Map([...parent.children].map((child) => [keyOf(child), child]));
  const fresh = [...wanted.childNodes];
  fresh.forEach((node, at) => {
    const here = parent.childNodes[at] ?? null;
    const old = keyOf(node) === undefined ? here : keyed.get(keyOf(node));
    const isAlike = old && old.nodeName === node.nodeName && keyOf(old) === keyOf(node);
    if (isAlike) patch(old, node);
    if (!isAlike || old !== here) parent.insertBefore(isAlike ? old : node, here);
  });
  while (parent.childNodes.length > fresh.length) parent.lastChild?.remove();
}

/** @type {(old: Node, wanted: Node) => void} */
function patch(old, wanted) {
  if (old.isEqualNode(wanted)) return;
  if (!(old instanceof Element && wanted instanceof Element)) {
    old.nodeValue = wanted.nodeValue;
    return;
  }
  for (const name of old.getAttributeNames()) if (!wanted.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of wanted.attributes) {
    // The page's security policy forbids setting `style` as an attribute.
    if (name === "style" && old instanceof HTMLElement) old.style.cssText = value;
    else if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  patchChildren(old, wanted);
}
