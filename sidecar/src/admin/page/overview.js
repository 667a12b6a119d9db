// All that comes from /v1/status: the heading, the banner, and the lists.

import { badge, byId, clock, colour, foreign, html, note, percent, rate, show, table, terms } from "./dom.js";

const PROBLEMS_SHOWN = 3;
const APPS_SHOWN = 100;

const requestsOf = (app) => Object.values(app.versions).reduce((sum, version) => sum + version.requests, 0);

// Any client can ask for an unknown app, so those refusals say nothing about serin.
const needsAttention = (status) =>
  status.holds.length || status.fallbacks.length || status.overrides.length ||
  status.rejected.length || status.unserved.length || status.unsupported.length || status.save_failure ||
  status.refused.some((refusal) => refusal.reason !== "unknown_app");

export function showVerdict(level, text) {
  Object.assign(byId("verdict"), { className: `badge ${level}`, textContent: text });
  document.title = `serin: ${text}`;
}

export function showHeading(status) {
  const { source, gossip, fleet } = status;
  if (!status.ready) showVerdict("error", "not ready");
  else if (status.stale.length) showVerdict("error", "stale");
  else if (status.unserved.some((app) => app.reason !== "disabled")) showVerdict("error", "refusing requests");
  else if (needsAttention(status)) showVerdict("warning", "needs attention");
  else showVerdict("good", "live");
  show("facts", terms([
    ["source", source.address],
    source.kind !== "file" && ["leader", source.leader ?? "none known"],
    gossip && ["gossip", gossip.cut_off ? "cut off" : `${gossip.counts.alive} alive, ${gossip.counts.failed} failed`],
    fleet && ["fleet", fleet.silent_because ? "not reporting" : "reporting"],
    ["map", String(status.map ?? "none")],
    ["version", status.version],
  ].filter(Boolean)));
}

export function showBanner(status) {
  const lines = (level, title, problems, describe) => [
    ...problems.slice(0, PROBLEMS_SHOWN).map((problem) => html("p", { class: level }, html("b", {}, `${title} `), describe(problem))),
    problems.length > PROBLEMS_SHOWN && html("p", { class: level }, html("b", {}, `${title} `), `${problems.length - PROBLEMS_SHOWN} more; serin status lists them all.`),
  ];
  show("banner",
    lines("error", "Unserved:", status.unserved, (it) => [foreign(it.app), ": requests get 503: ", foreign(it.cause)]),
    lines("error", "Stale:", [...Map.groupBy(status.stale, (fault) => fault.cause).values()], ([fault, ...alike]) => [
      foreign(fault.subject), alike.length > 0 && ` and ${alike.length} more`, ", since ", clock(fault.since), ": ", foreign(fault.cause),
    ]),
    lines("warning", "Held:", status.holds, (hold) => [
      foreign(hold.app), ", since ", clock(hold.since), `: ${hold.cause}. Its last working routes stay; `, html("code", {}, "serin accept"), " applies the change.",
    ]),
    lines("warning", "Fallback:", status.fallbacks, (it) => [
      foreign(it.app), ", since ", clock(it.since), ": no version with weight is up, so ", foreign(it.versions.join(", ")), " serves.",
    ]),
    lines("warning", "Override:", status.overrides, (it) => [
      foreign(it.app), ": ", foreign([...Object.entries(it.weights).map((pair) => pair.join("=")), ...it.disable.map((id) => `${id} disabled`)].join(", ")),
      " until ", clock(it.until), ", by ", foreign(it.reason ? `${it.by}: ${it.reason}` : it.by),
    ]),
    lines("warning", "Rejected:", status.rejected, (finding) => [foreign(finding.key), ": ", foreign(finding.cause)]),
    lines("warning", "Unsupported:", status.unsupported, (it) => [foreign(it.app), `: a proxy's filter lacks ${it.needs}. Upgrade that filter.`]),
    lines("warning", "Refused:", status.refused.filter((it) => it.reason !== "unknown_app"), (it) => [
      `${it.requests} requests`, it.app !== null && " for ", it.app !== null && foreign(it.app), " since ", clock(it.since), `: ${it.reason}`,
    ]),
    lines("warning", "Not saved:", [status.save_failure].filter(Boolean), (it) => ["since ", clock(it.since), ": ", foreign(it.cause)]),
  );
}

// The apps that pass the filter: those in trouble first, then those with traffic, each by name.
export function listApps(status) {
  const wanted = byId("filter").value.trim().toLowerCase();
  const labels = new Map([[status.rejected, "rejected"], [status.fallbacks, "fallback"], [status.overrides, "override"], [status.holds, "held"]]
    .flatMap(([list, label]) => list.map((it) => [it.app, label])));
  const unserved = new Set(status.unserved.map((it) => it.app));
  const refused = new Set(status.refused.map((it) => it.app));
  const rows = Object.entries(status.apps)
    .filter(([name, app]) => [name, ...Object.keys(app.versions)].some((text) => text.toLowerCase().includes(wanted)))
    .map(([name, app]) => {
      const down = unserved.has(name);
      const trouble = labels.get(name) ?? (down ? "down" : null);
      const rank = labels.has(name) || refused.has(name) ? 0 : requestsOf(app) ? 1 : down ? 2 : 3;
      return { name, app, trouble, rank };
    });
  return rows.sort((one, other) => one.rank - other.rank);
}

function bar(app, field) {
  const parts = Object.entries(app.versions).map(([id, version], position) => {
    const part = html("span", { class: colour(position), title: `${id}: ${percent(version[field] ?? 0)}` });
    part.style.width = percent(version[field] ?? 0);
    return part;
  });
  return [html("span", { class: "dim" }, field), html("div", { class: "bar" }, parts)];
}

export function showApps(status, rows, chosen) {
  const all = Object.keys(status.apps).length;
  show("app-count", rows.length === all ? String(all) : `${rows.length} of ${all}`);
  show("apps",
    rows.slice(0, APPS_SHOWN).map(({ name, app, trouble }) =>
      html("a", { class: "app", href: `#${new URLSearchParams({ app: name })}`, "aria-current": name === chosen },
        html("div", {},
          html("b", {}, foreign(name)),
          trouble && badge(trouble === "down" ? "error" : "warning", trouble),
          html("span", { class: "rate dim" }, requestsOf(app) ? rate(requestsOf(app), status.window_seconds) : "idle")),
        bar(app, "wanted"),
        bar(app, "measured"))),
    rows.length > APPS_SHOWN && note(`${rows.length - APPS_SHOWN} more. Filter to find them.`),
    !rows.length && note(all ? "No app matches." : "No app is routed yet."),
  );
}

export function showChanges(status) {
  const rows = status.changes.map((change) => [
    clock(change.at),
    foreign(change.app),
    [change.level !== "info" && badge(change.level, change.level), " ", foreign(change.key ? `${change.key}: ${change.text}` : change.text)],
  ]);
  show("changes", rows.length ? table(["Time", "App", "Change"], rows) : note("None since the sidecar started."));
}

export function showProxies(status) {
  const workers = [...status.proxies].sort((one, other) => one.current - other.current);
  const rows = workers.map((worker) => [
    foreign(worker.id),
    String(worker.map ?? "-"),
    worker.error ? foreign(worker.error) : worker.current ? badge("good", "current") : badge("error", "behind"),
  ]);
  show("proxies", rows.length ? table(["Worker", "Map", "State"], rows) : note("No proxy follows this sidecar."));
}

export function showRollouts(status) {
  const levels = { running: "good", paused: "warning", promoted: "good", rolled_back: "error" };
  const side = (it) => {
    const part = (count) => percent(count / Math.max(it.requests, 1));
    const others = [it.unanswered && `${part(it.unanswered)} unanswered`, it.client_errors && `${part(it.client_errors)} 4xx`];
    return [`${part(it.failures)} of ${it.requests} failed`, ...others.filter(Boolean), `${it.latency_millis.toFixed(1)} ms`].join(", ");
  };
  const waiting = (it) => (it.remaining_seconds === null ? `waiting for ${it.waiting_for}` : `${it.remaining_seconds} s to go`);
  const rows = status.rollouts.map((rollout) => {
    const last = rollout.events.at(-1);
    // A running step shows its own figures, and never those of the step before.
    const progress = rollout.phase === "running" ? rollout.progress ?? { evidence: null, remaining_seconds: null, waiting_for: "its first counts" } : null;
    const { at, evidence } = { ...last, ...progress };
    const cause = progress ? [waiting(progress), progress.caveat].filter(Boolean).join("; ") : last.cause;
    return [
      clock(at),
      foreign(`${rollout.app} ${rollout.version}`),
      [
        rollout.uncontrolled ? badge("error", "no controller") : badge(levels[rollout.phase], rollout.phase.replace("_", " ")),
        status.rollouts_stale && badge("warning", "stale"),
      ],
      foreign(`${progress ? last.percent : rollout.steps[rollout.step]}% (${rollout.step + 1} of ${rollout.steps.length})`),
      [foreign(cause), evidence && html("div", { class: "dim" }, `canary ${side(evidence.canary)}; baseline ${side(evidence.baseline)}`)],
    ];
  });
  byId("rollouts").hidden = !rows.length;
  show("rollout-list", table(["Time", "Canary", "State", "Step", "Why"], rows));
}
