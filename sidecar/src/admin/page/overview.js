// The parts of the page that are about the whole sidecar.

import { addressOf, badge, byId, clock, foreign, html, note, show, table, terms } from "./dom.js";

/** @import { Check, Content, Level, Status, Trouble } from "./types" */

const TROUBLES_OF_A_KIND = 3;

/** @type {Record<Check["status"], Level>} */
const CHECK_LEVELS = { passing: "good", warning: "warning", critical: "error" };

/** @type {(level: Level, text: string) => void} */
export function showVerdict(level, text) {
  byId("verdict").className = `badge ${level}`;
  show("verdict", text);
  document.title = `serin: ${text}`;
}

/** @type {(status: Status, troubles: Trouble[]) => void} */
export function showOverview(status, troubles) {
  showVerdict(troubles[0]?.level ?? "good", troubles[0]?.verdict ?? "live");
  show("facts", facts(status));
  show("banner", [...Map.groupBy(troubles, (trouble) => trouble.label).values()].map(bannerLines));
  show("changes", changes(status));
  show("proxies", workers(status));
  byId("node").hidden = !status.node?.checks.length;
  show("checks", table(["Check", "Service", "Status", "Output"], (status.node?.checks ?? []).map((check) =>
    [foreign(check.id), foreign(check.service ?? ""), badge(CHECK_LEVELS[check.status], check.status), foreign(check.output.slice(0, 200))])));
}

/** @type {(status: Status) => Content} */
const facts = ({ source, gossip, fleet, map, version }) => terms([
  ["source", source.address],
  source.kind !== "file" && ["leader", source.leader ?? "none known"],
  gossip && ["gossip", gossip.cut_off ? "cut off" : `${gossip.counts.alive} alive, ${gossip.counts.failed} failed`],
  fleet && ["fleet", fleet.silent_because ? "not reporting" : "reporting"],
  ["map", String(map ?? "none")],
  ["version", version],
]);

/** @type {(alike: Trouble[]) => Content} */
function bannerLines(alike) {
  const { level, label } = alike[0];
  const lines = alike.slice(0, TROUBLES_OF_A_KIND).map(({ app, text }) => [app !== null && [html("a", { href: addressOf(app) }, foreign(app)), ": "], text]);
  if (alike.length > TROUBLES_OF_A_KIND) lines.push([`${alike.length - TROUBLES_OF_A_KIND} more; serin status lists them all.`]);
  return lines.map((line, at) => html("p", { class: level, "data-key": `${label} ${alike[at].app} ${at}` }, html("b", {}, `${label}: `), line));
}

/** @type {(status: Status) => Content} */
function changes(status) {
  const rows = status.changes.map(({ at, app, level, key, text }) =>
    [clock(at), foreign(app), [level !== "info" && [badge(level, level), " "], foreign(key ? `${key}: ${text}` : text)]]);
  return rows.length ? table(["Time", "App", "Change"], rows) : note("None since the sidecar started.");
}

/** @type {(status: Status) => Content} */
function workers({ proxies }) {
  const rows = proxies.toSorted((one, other) => Number(one.current) - Number(other.current)).map(({ id, map, current, error }) =>
    [foreign(id), String(map ?? "-"), [current ? badge("good", "current") : badge("warning", "behind"), error && [" ", foreign(error)]]]);
  return rows.length ? table(["Worker", "Map", "State"], rows) : note("No proxy follows this sidecar.");
}
