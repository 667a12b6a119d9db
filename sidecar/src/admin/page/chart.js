// The chart of an app's split over the last minutes.

import { own } from "./api.js";
import { colour, svg } from "./dom.js";
import { percent } from "./format.js";

/** @import { Content, Traffic } from "./types" */
/** @typedef {{x: (time: number) => number, y: (part: number) => number, start: number, end: number}} Scale */

const CHART = { seconds: 300, height: 170, left: 38, top: 8, bottom: 20 };

/**
 * Stacks each version's part of the traffic. The last version is at the bottom, as it is mostly the canary.
 * @type {(ids: string[], traffic: Traffic, width: number) => Content}
 */
export function chart(ids, traffic, width) {
  const end = traffic.now + traffic.slot_seconds;
  /** @type {Scale} */
  const scale = {
    x: (time) => width - ((end - time) / CHART.seconds) * (width - CHART.left),
    y: (part) => CHART.top + (1 - part) * (CHART.height - CHART.top - CHART.bottom),
    start: end - CHART.seconds,
    end,
  };
  const { x, y } = scale;
  const hasTraffic = Object.values(traffic.versions).flat().some((slot) => slot.at >= scale.start);
  return svg("svg", { width, height: CHART.height, role: "img", "aria-label": "The measured split over time" },
    [0, 0.25, 0.5, 0.75, 1].map((part) => [
      svg("line", { class: "grid", x1: CHART.left, x2: width, y1: y(part), y2: y(part) }),
      svg("text", { x: CHART.left - 6, y: y(part) + 4, "text-anchor": "end" }, percent(part)),
    ]),
    areas(ids, traffic, scale),
    svg("path", { class: "wanted", d: wantedLines(ids, traffic, scale) }),
    [5, 4, 3, 2, 1, 0].map((ago) =>
      svg("text", { x: x(end - ago * 60), y: CHART.height - 4, "text-anchor": ago ? "middle" : "end" }, ago ? `-${ago} min` : "now")),
    !hasTraffic && svg("text", { x: width / 2, y: y(0.6), "text-anchor": "middle" }, "No traffic in this time"));
}

/** @type {(ids: string[], traffic: Traffic, scale: Scale) => Content} */
function areas(ids, { versions, slot_seconds: step }, { x, y, start }) {
  /** @type {Map<number, number>} */
  const totals = new Map();
  for (const { at, requests } of Object.values(versions).flat()) totals.set(at, (totals.get(at) ?? 0) + requests);
  /** @type {Map<number, number>} */
  const floors = new Map();
  return [...ids.entries()].reverse().map(([position, id]) => {
    const blocks = (own(versions, id) ?? []).filter((slot) => slot.requests && slot.at >= start).map(({ at, requests }) => {
      const floor = floors.get(at) ?? 0;
      const ceiling = floor + requests / (totals.get(at) ?? requests);
      floors.set(at, ceiling);
      return `M${x(at)} ${y(floor)}V${y(ceiling)}H${x(at + step)}V${y(floor)}Z`;
    });
    return svg("path", { class: `area ${colour(position)}`, d: blocks.join("") }, svg("title", {}, id));
  });
}

/**
 * Draws each split only over the time in which it was wanted.
 * @type {(ids: string[], traffic: Traffic, scale: Scale) => string}
 */
function wantedLines(ids, { wanted }, { x, y, start, end }) {
  return wanted.flatMap(({ from, shares }, at) => {
    const until = wanted[at + 1]?.from ?? end;
    let sum = 0;
    const borders = ids.toReversed().map((id) => (sum += own(shares, id) ?? 0)).filter((part) => part > 0 && part < 0.9999);
    return until > start ? [...new Set(borders)].map((part) => `M${x(Math.max(from, start))} ${y(part)}H${x(until)}`) : [];
  }).join("");
}
