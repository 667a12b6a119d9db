// The chosen app: its versions, its split over time, and its instances.

import { badge, byId, clock, colour, foreign, html, note, percent, rate, show, svg, table } from "./dom.js";

const INSTANCES_SHOWN = 200;
const GROUPS_SHOWN = 3;
const CHART = { seconds: 300, height: 170, left: 38, top: 8, bottom: 20 };

export function showApp(name, app, routes, traffic, seconds) {
  show("app-title", foreign(name), " ", html("span", { class: "dim" },
    foreign(routes.hosts.join(", ")), " · by ", foreign(routes.grouping_key), " · since ", clock(app.since)));
  const versions = Object.entries(app.versions).map(([id, version], position) => ({
    id, position, ...version, routes: Object.hasOwn(routes.versions, id) ? routes.versions[id] : null,
    slots: Object.hasOwn(traffic.versions, id) ? traffic.versions[id] : [],
  }));
  show("versions", versionTable(versions, seconds));
  show("chart", chart(versions, traffic));
  show("instances", instanceTable(versions, routes.unassigned));
}

const label = (version) => [html("span", { class: `swatch ${colour(version.position)}` }), foreign(version.id)];

/**
 * Describes the requests that reach a version whatever its weight.
 * @param {{match?: string, lane?: string | null, mirror?: number}} routes
 * @returns {string}
 */
function besideWeights({ match, lane, mirror }) {
  return [match, lane && `the lane ${lane}`, mirror && `copies of ${percent(mirror)}`].filter(Boolean).join("; ");
}

function versionTable(versions, seconds) {
  const groups = (all) => all.slice(0, GROUPS_SHOWN).join(", ") + (all.length > GROUPS_SHOWN ? ` and ${all.length - GROUPS_SHOWN} more` : "");
  return table(["Version", "State", "Wanted", "Measured", "Requests", "Errors", "Instances", "Groups", "Also takes"], versions.map((version) => [
    label(version),
    version.up ? badge("good", "up") : version.disabled ? badge("warning", "disabled") : badge("error", "down"),
    percent(version.wanted),
    version.measured === null ? "-" : percent(version.measured),
    rate(version.requests, seconds),
    version.errors ? badge("error", percent(version.errors / version.requests)) : "0",
    String(version.instances),
    foreign(groups(version.routes?.groups ?? [])),
    foreign(besideWeights(version.routes ?? {})),
  ]));
}

function instanceTable(versions, unassigned) {
  const row = (version, instance) => [
    version,
    foreign(instance.node),
    foreign(instance.datacenter),
    foreign(instance.port ? `${instance.address}:${instance.port}` : instance.address),
    instance.cause ? foreign(instance.cause) : badge("good", "serving"),
  ];
  const of = (field) => versions.flatMap((version) => (version.routes?.[field] ?? []).map((instance) => [version, instance]));
  const all = [...of("excluded"), ...of("instances"), ...unassigned.map((instance) => [null, instance])];
  if (!all.length) return note("None is registered.");
  const rows = all.slice(0, INSTANCES_SHOWN).map(([version, instance]) => row(version ? label(version) : "-", instance));
  return [
    table(["Version", "Node", "Datacenter", "Address", "State"], rows),
    all.length > INSTANCES_SHOWN && note(`${all.length - INSTANCES_SHOWN} more are in /v1/routes.`),
  ];
}

// Each version's part of each slot, stacked. The last version is at the bottom, as it is mostly the canary.
function chart(versions, { now, slot_seconds: step }) {
  const width = byId("chart").clientWidth;
  const x = (time) => width - ((now + step - time) / CHART.seconds) * (width - CHART.left);
  const y = (part) => CHART.top + (1 - part) * (CHART.height - CHART.top - CHART.bottom);
  const line = (part, kind) => svg("line", { class: kind, x1: CHART.left, x2: width, y1: y(part), y2: y(part) });
  const stacked = versions.toReversed();

  const totals = new Map();
  for (const slot of versions.flatMap((version) => version.slots)) totals.set(slot.at, (totals.get(slot.at) ?? 0) + slot.requests);
  const floors = new Map();
  const areas = stacked.map((version) => {
    const blocks = version.slots.filter((slot) => slot.requests && slot.at + CHART.seconds >= now + step).map((slot) => {
      const floor = floors.get(slot.at) ?? 0;
      const ceiling = floor + slot.requests / totals.get(slot.at);
      floors.set(slot.at, ceiling);
      return `M${x(slot.at)} ${y(floor)}V${y(ceiling)}H${x(slot.at + step)}V${y(floor)}Z`;
    });
    return svg("path", { class: `area ${colour(version.position)}`, d: blocks.join("") }, svg("title", {}, version.id));
  });

  let sum = 0;
  const wanted = stacked.map((version) => (sum += version.wanted)).filter((part) => part > 0 && part < 0.9999);
  const minutes = [5, 4, 3, 2, 1, 0].map((ago) => svg("text",
    { x: x(now + step - ago * 60), y: CHART.height - 4, "text-anchor": ago ? "middle" : "end" }, ago ? `-${ago} min` : "now"));
  return svg("svg", { width, height: CHART.height, role: "img", "aria-label": "The measured split over time" },
    [0, 0.25, 0.5, 0.75, 1].flatMap((part) => [line(part, "grid"), svg("text", { x: CHART.left - 6, y: y(part) + 4, "text-anchor": "end" }, percent(part))]),
    areas,
    wanted.map((part) => line(part, "wanted")),
    minutes,
    !floors.size && svg("text", { x: width / 2, y: y(0.6), "text-anchor": "middle" }, "No traffic in this time"));
}
