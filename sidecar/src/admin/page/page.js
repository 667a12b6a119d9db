// Asks the sidecar every second, and draws what it says. The page's address names the chosen app.

import { Refusal, ask, causeOf, own } from "./api.js";
import { showApp } from "./app.js";
import { listApps, showApps } from "./apps.js";
import { addressOf, byId, foreign, html, note, show } from "./dom.js";
import { explain, explainAgain, forgetExplanation } from "./explain.js";
import { showHistory } from "./history.js";
import { showOverview, showVerdict } from "./overview.js";
import { showRollouts } from "./rollouts.js";
import { troublesOf } from "./trouble.js";

/** @import { Status, Trouble } from "./types" */

const EVERY_MS = 1000;

/** The apps keep their order for this long after the pointer has moved, so that a click reaches what it was aimed at. */
const STILL_FOR_MS = 2000;

const filter = /** @type {HTMLInputElement} */ (byId("filter"));
const form = /** @type {HTMLFormElement} */ (byId("explain"));

/** @type {{status: Status, troubles: Trouble[]} | null} */
let latest = null;

/** @type {Map<string, number>} */
let positions = new Map();
let pointedAt = -Infinity;

/** @type {() => string | null} */
const chosen = () => new URLSearchParams(location.hash.slice(1)).get("app");

/** @type {(hasFiltered?: boolean) => Promise<void>} */
async function drawApps(hasFiltered = false) {
  if (!latest) return;
  const { status, troubles } = latest;
  const rows = listApps(status, troubles, filter.value);
  if (!hasFiltered && performance.now() < pointedAt + STILL_FOR_MS) {
    rows.sort((one, other) => (positions.get(one.name) ?? positions.size) - (positions.get(other.name) ?? positions.size));
  }
  positions = new Map(rows.map((row, at) => [row.name, at]));
  if (rows.length && (chosen() === null || (hasFiltered && !rows.some((row) => row.name === chosen())))) {
    location.replace(addressOf(rows[0].name));
  }
  showApps(status, rows, chosen());
  await drawChosen(status, chosen());
}

/** @type {(status: Status, name: string | null) => Promise<void>} */
async function drawChosen(status, name) {
  const app = name === null ? undefined : own(status.apps, name);
  byId("app").hidden = !app;
  byId("missing").hidden = Boolean(app) || name === null || !status.ready;
  if (name === null) return;
  if (!app) return show("missing", html("h2", {}, "No app is named ", foreign(name)), note("The name may be mistyped, or the app may have been removed."));
  showHistory(status, name, app.since);
  const [all, traffic] = await Promise.all([ask("routes", { app: name }), ask("traffic", { app: name })]);
  const routes = own(all.apps, name);
  if (routes && name === chosen()) showApp(status, name, app, routes, traffic);
}

/** @type {(error: unknown) => void} */
function showFailure(error) {
  const [verdict, title, advice] = !(error instanceof Refusal) ? ["no answer", "The sidecar does not answer", causeOf(error)]
    : error.status === 401 ? ["token refused", "The sidecar refuses this token", "load the page again, and give the admin token as the password."]
    : ["no status", `The sidecar answers with ${error.status}`, error.message];
  document.body.classList.add("offline");
  showVerdict("error", verdict);
  show("banner", html("p", { class: "error" }, html("b", {}, `${title}, `), `so this page is out of date: ${advice}`));
}

/** @type {() => Promise<void>} */
async function refresh() {
  const [before, status] = [latest?.status ?? null, await ask("status")];
  const wasOffline = document.body.classList.contains("offline");
  latest = { status, troubles: troublesOf(status, before) };
  showOverview(status, latest.troubles);
  showRollouts(status);
  if (wasOffline || status.map !== before?.map) explainAgain();
  await drawApps();
  document.body.classList.remove("offline");
}

/** @type {() => Promise<void>} */
async function follow() {
  if (!document.hidden || !latest) await refresh().catch(showFailure);
  setTimeout(follow, EVERY_MS);
}

filter.addEventListener("input", () => drawApps(true).catch(showFailure));
addEventListener("hashchange", () => drawApps().catch(showFailure));
byId("apps").addEventListener("pointermove", () => (pointedAt = performance.now()));
form.addEventListener("input", forgetExplanation);
form.addEventListener("submit", (event) => {
  event.preventDefault();
  explain(form);
});
follow();
