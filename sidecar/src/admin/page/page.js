// Asks the sidecar every second, and draws what it says.

import { showApp } from "./app.js";
import { ask, byId, html, show } from "./dom.js";
import { explain } from "./explain.js";
import { listApps, showApps, showBanner, showChanges, showHeading, showProxies, showRollouts, showVerdict } from "./overview.js";

const EVERY_MS = 1000;

let status = null;
let chosen = null;

async function draw() {
  if (!status) return;
  const rows = listApps(status);
  const linked = new URLSearchParams(location.hash.slice(1)).get("app");
  const stays = rows.some((row) => row.name === chosen);
  chosen = linked !== null && Object.hasOwn(status.apps, linked) ? linked : stays ? chosen : rows[0]?.name ?? null;
  showApps(status, rows, chosen);
  showChanges(status);
  showProxies(status);
  showRollouts(status);

  const name = chosen;
  byId("app").hidden = name === null;
  if (name === null) return;
  const query = `?app=${encodeURIComponent(name)}`;
  const [routes, traffic] = await Promise.all([ask(`v1/routes${query}`), ask(`v1/traffic${query}`)]);
  if (name === chosen && Object.hasOwn(routes.apps, name) && Object.hasOwn(status.apps, name)) {
    showApp(name, status.apps[name], routes.apps[name], traffic, status.window_seconds);
  }
}

function showOffline(error) {
  document.body.classList.add("offline");
  showVerdict("error", "no answer");
  show("banner", html("p", { class: "error" }, html("b", {}, "The sidecar does not answer, "), `so this page is out of date: ${error.message}`));
}

async function follow() {
  try {
    if (!document.hidden || !status) {
      status = await ask("v1/status");
      showHeading(status);
      showBanner(status);
      await draw();
      document.body.classList.remove("offline");
    }
  } catch (error) {
    showOffline(error);
  }
  setTimeout(follow, EVERY_MS);
}

const redraw = () => draw().catch(showOffline);
byId("filter").addEventListener("input", redraw);
byId("explain").addEventListener("submit", explain);
addEventListener("hashchange", redraw);
follow();
