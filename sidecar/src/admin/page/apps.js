// The list of apps.

import { addressOf, badge, colour, foreign, html, note, show } from "./dom.js";
import { percent, rate } from "./format.js";

/** @import { AppStatus, Content, Status, Trouble } from "./types" */
/** @typedef {{name: string, app: AppStatus, troubles: Trouble[], requests: number, rank: number}} Row */

const APPS_SHOWN = 100;

/**
 * Returns the apps that pass the filter: those in trouble first, then those with traffic, each by name.
 * @type {(status: Status, troubles: Trouble[], filter: string) => Row[]}
 */
export function listApps(status, troubles, filter) {
  const wanted = filter.trim().toLowerCase();
  const byApp = Map.groupBy(troubles, (trouble) => trouble.app);
  // A refused request is counted for its app, and for none of the versions.
  const refused = new Set(status.refused.map((it) => it.app));
  const rows = Object.entries(status.apps)
    .filter(([name, app]) => [name, ...Object.keys(app.versions)].some((text) => text.toLowerCase().includes(wanted)))
    .map(([name, app]) => {
      const own = byApp.get(name) ?? [];
      const requests = Object.values(app.versions).reduce((sum, version) => sum + version.requests, 0);
      const severity = own.length ? ["error", "warning"].indexOf(own[0].level) : 2;
      return { name, app, troubles: own, requests, rank: severity * 2 + (requests || refused.has(name) ? 0 : 1) };
    });
  return rows.sort((one, other) => one.rank - other.rank);
}

/** @type {(status: Status, rows: Row[], chosen: string | null) => void} */
export function showApps(status, rows, chosen) {
  const all = Object.keys(status.apps).length;
  show("app-count", rows.length === all ? String(all) : `${rows.length} of ${all}`);
  show("apps",
    rows.slice(0, APPS_SHOWN).map((row) => link(status, row, row.name === chosen)),
    rows.length > APPS_SHOWN && note(`${rows.length - APPS_SHOWN} more. Filter to find them.`),
    !rows.length && note(all ? "No app matches." : "No app is routed yet."),
  );
}

/** @type {(status: Status, row: Row, isChosen: boolean) => Content} */
function link(status, { name, app, troubles, requests }, isChosen) {
  const isRefusing = status.refused.some((it) => it.app === name);
  const labels = new Map(troubles.map(({ label, level }) => [label.toLowerCase(), level]));
  return html("a", { class: "app", href: addressOf(name), "data-key": name, "aria-current": isChosen },
    html("div", {},
      html("b", {}, foreign(name)),
      html("span", {}, [...labels].map(([label, level]) => [badge(level, label), " "])),
      html("span", { class: "rate dim" }, requests ? rate(requests, status.window_seconds) : isRefusing ? "none served" : "idle")),
    bar(app, "wanted"),
    bar(app, "measured"));
}

/** @type {(app: AppStatus, field: "wanted" | "measured") => Content} */
function bar(app, field) {
  const parts = Object.entries(app.versions).map(([id, version], position) => {
    const part = html("span", { class: colour(position), title: `${id}: ${percent(version[field] ?? 0)}` });
    part.style.width = percent(version[field] ?? 0);
    return part;
  });
  return [html("span", { class: "dim" }, field), html("div", { class: "bar" }, parts)];
}
