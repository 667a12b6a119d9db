// Building the page. Strings only ever become text nodes, so no name from Consul can become markup.

const COLOURS = 6;

export const byId = (id) => document.getElementById(id);

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.flat().filter((child) => child !== null && child !== false));
  return element;
}

export const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// Isolated, so that right-to-left marks in it cannot reorder the words around it.
export const foreign = (text) => html("bdi", {}, text);

export const badge = (level, text) => html("span", { class: `badge ${level}` }, text);

export const note = (text) => html("p", { class: "dim" }, text);

export const terms = (pairs) => pairs.flatMap(([term, text]) => [html("dt", {}, term), html("dd", {}, foreign(text))]);

export function table(headings, rows) {
  const row = (tag) => (cells) => html("tr", {}, cells.map((cell) => html(tag, {}, cell)));
  return html("table", {}, row("th")(headings), rows.map(row("td")));
}

// Leaves alone what has not changed, which keeps the reader's selection and focus.
export function show(id, ...children) {
  const parent = byId(id);
  const fresh = [...html("div", {}, ...children).childNodes];
  fresh.forEach((node, at) => {
    const old = parent.childNodes[at];
    if (!old) parent.append(node);
    else if (!old.isEqualNode(node)) old.replaceWith(node);
  });
  while (parent.childNodes.length > fresh.length) parent.lastChild.remove();
}

export const colour = (position) => `v${position % COLOURS}`;

export const percent = (part) => `${Number((part * 100).toFixed(2))}%`;

export const rate = (requests, seconds) => `${Number((requests / seconds).toFixed(requests < 100 ? 1 : 0))}/s`;

export const clock = (time) => html("time", { datetime: time, title: time }, new Date(time).toLocaleTimeString([], { hour12: false }));

export async function ask(path, options = {}) {
  // From the origin and path alone: a URL with a password in it cannot be fetched.
  const url = new URL(path, location.origin + location.pathname);
  const response = await fetch(url, { ...options, signal: AbortSignal.timeout(10000) });
  if (!response.ok) throw new Error((await response.text()).trim());
  return response.json();
}
