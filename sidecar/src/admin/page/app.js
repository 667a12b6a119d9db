// The chosen app: its settings, its versions and its instances.

import { own } from "./api.js";
import { chart } from "./chart.js";
import { badge, byId, clock, colour, foreign, html, note, show, table, terms } from "./dom.js";
import { count, firstOf, percent, rate } from "./format.js";

/** @import { AppRoutes, AppStatus, Content, Instance, Status, Traffic, VersionRoutes, VersionStatus } from "./types" */
/** @typedef {VersionStatus & {id: string, position: number, routes: VersionRoutes}} Version */

const INSTANCES_SHOWN = 200;
const GROUPS_SHOWN = 3;

/** @type {(status: Status, name: string, app: AppStatus, routes: AppRoutes, traffic: Traffic) => void} */
export function showApp(status, name, app, routes, traffic) {
  const versions = Object.entries(app.versions).flatMap(([id, version], position) => {
    const its = own(routes.versions, id);
    return its ? [{ ...version, id, position, routes: its }] : [];
  });
  show("app-title", foreign(name), " ", html("span", { class: "dim" }, "last changed ", clock(app.since)));
  show("settings", terms([
    ["hosts", routes.hosts.join(", ") || name],
    ["paths", routes.paths.join(", ") || "/"],
    ["grouped by", routes.grouping_key],
    routes.fallback !== null && ["fallback", routes.fallback],
    ...Object.entries(routes.targeting),
    ...Object.entries(routes.balancing),
  ]));
  show("versions", versionTable(versions, routes, status.window_seconds));
  show("chart", chart(Object.keys(app.versions), traffic, byId("chart").clientWidth));
  show("instances", instanceTable(versions, routes, status.ejected.filter((it) => it.app === name)));
}

/** @type {(version: Version) => Content} */
const label = ({ id, position }) => html("bdi", {}, html("span", { class: `swatch ${colour(position)}` }), id);

/** @type {(version: Version, app: AppRoutes) => Content} */
function versionState({ id, up, disabled, instances, routes }, app) {
  const isShort = instances < routes.min_healthy && routes.min_healthy > 1;
  const minimum = isShort && html("div", { class: "dim" }, `${instances} healthy, and minHealthy is ${routes.min_healthy}`);
  if (disabled) return badge("warning", "disabled");
  if (!up) return [badge("error", "down"), minimum];
  if (app.held && (isShort || routes.instances.some((it) => it.despite))) return [badge("warning", "held"), minimum];
  return app.by_fallback.includes(id) ? badge("warning", "fallback") : badge("good", "up");
}

/**
 * Describes the requests that reach a version whatever its weight.
 * @type {(routes: VersionRoutes) => string}
 */
const besideWeights = ({ groups, match, lane, mirror, feature_candidate: isCandidate }) => [
  groups.length > 0 && `the groups ${firstOf(groups, GROUPS_SHOWN)}`,
  match,
  lane && `the lane ${lane}`,
  mirror && `copies of ${percent(mirror)}`,
  isCandidate && "requests that name it",
].filter(Boolean).join("; ");

/** @type {(versions: Version[], app: AppRoutes, seconds: number) => Content} */
const versionTable = (versions, app, seconds) =>
  table(["Version", "State", "Wanted", "Measured", "Requests", "Errors", "Instances", "Also takes"], versions.map((version) => [
    label(version),
    versionState(version, app),
    percent(version.wanted),
    version.measured === null ? "-" : percent(version.measured),
    rate(version.requests, seconds),
    version.errors ? badge("error", percent(version.errors / version.requests)) : "0",
    String(version.instances),
    foreign(besideWeights(version.routes)),
  ]));

/** @type {(instance: Instance) => string} */
const addressOf = ({ address, port }) => (port ? `${address.includes(":") ? `[${address}]` : address}:${port}` : address);

/** @type {(instance: Instance) => string} */
const identityOf = ({ datacenter, node, id }) => JSON.stringify([datacenter, node, id]);

/**
 * Returns `null` for an instance that simply serves.
 * @type {(instance: Instance, version: Version | null, isHeld: boolean, ejected: Status["ejected"]) => Content}
 */
function instanceState(instance, version, isHeld, ejected) {
  const { id, address, port, cause, despite, check } = instance;
  /** @type {(text: string) => Content} */
  const why = (text) => [" ", foreign(check ? `${text}: ${check}` : text)];
  const ejection = ejected.find((it) => it.version === version?.id && it.instance === id &&
    (it.address === addressOf(instance) || (/^[a-z]/i.test(address) && it.address.endsWith(`:${port}`))));
  if (cause) return [badge("error", "no traffic"), why(cause)];
  if (ejection) return [badge("warning", "ejected"), ` by ${count(ejection.workers, "worker")}`];
  return despite ? [badge("warning", isHeld ? "held" : "serving"), why(`it gets traffic, though ${despite}`)] : null;
}

/** @type {(versions: Version[], app: AppRoutes, ejected: Status["ejected"]) => Content} */
function instanceTable(versions, app, ejected) {
  const serving = versions.flatMap((version) => version.routes.instances.map((instance) => ({ version, instance })));
  const idle = [
    ...versions.flatMap((version) => version.routes.excluded.map((instance) => ({ version, instance }))),
    ...app.unassigned.map((instance) => ({ version: null, instance })),
  ];
  // A hold gives traffic to instances that would otherwise be excluded.
  const inUse = new Set(serving.map((it) => identityOf(it.instance)));
  const all = [...serving, ...idle.filter((it) => !inUse.has(identityOf(it.instance)))]
    .map((it) => ({ ...it, state: instanceState(it.instance, it.version, app.held !== null, ejected) }))
    .sort((one, other) => Number(!one.state) - Number(!other.state));
  if (!all.length) return note("None is registered.");
  const rows = all.slice(0, INSTANCES_SHOWN).map(({ version, instance, state }) => [
    version ? label(version) : "-",
    foreign(instance.id),
    foreign([instance.node, instance.datacenter].filter(Boolean).join(" in ")),
    foreign(addressOf(instance)),
    state || badge("good", "serving"),
  ]);
  return [
    table(["Version", "ID", "Node", "Address", "State"], rows),
    all.length > INSTANCES_SHOWN && note(`${all.length - INSTANCES_SHOWN} more are in /v1/routes.`),
  ];
}
