// The table of releases and rollouts.

import { addressOf, badge, byId, clock, foreign, html, show, table } from "./dom.js";
import { percent } from "./format.js";

/** @import { Content, Evidence, Figures, Level, Rollout, Status } from "./types" */

/** @type {Record<Rollout["phase"], Level>} */
const LEVELS = { running: "good", paused: "warning", promoted: "good", rolled_back: "error" };

/** @type {(status: Status) => void} */
export function showRollouts(status) {
  const rows = status.rollouts.map((rollout) => {
    const { app, version, phase, steps, step, events } = rollout;
    const last = events[events.length - 1];
    return [
      clock(last.at),
      html("a", { href: addressOf(app) }, foreign(`${app} ${version}`)),
      [state(rollout, status), status.rollouts_stale && [" ", badge("warning", "stale")]],
      foreign(`${phase === "running" ? last.percent : steps[step]}% (${step + 1} of ${steps.length})`),
      phase === "running" ? progress(rollout) : [foreign(last.cause), sides(last.evidence)],
    ];
  });
  byId("rollouts").hidden = !rows.length;
  show("rollout-list", table(["Time", "Canary", "State", "Step", "Why"], rows));
}

/** @type {(rollout: Rollout, status: Status) => Content} */
function state({ app, version, phase, uncontrolled }, { failing }) {
  if (uncontrolled) return badge("error", "no controller");
  if (phase === "running" && failing.some((it) => it.app === app && it.version === version)) return badge("error", "running, and failing");
  return badge(LEVELS[phase], phase.replace("_", " "));
}

/**
 * A running step shows its own figures, and never those of the step before.
 * @type {(rollout: Rollout) => Content}
 */
function progress({ progress: now, uncontrolled }) {
  if (uncontrolled || !now) return uncontrolled ? "Waiting for a controller." : "Waiting for its first counts.";
  const left = now.remaining_seconds === null ? "" : `: ${now.remaining_seconds} s to go`;
  return [foreign(`Waiting for ${now.waiting_for}${left}.`), now.caveat && [" ", foreign(now.caveat)], sides(now.evidence)];
}

/** @type {(evidence: Evidence | null) => Content} */
const sides = (evidence) => evidence && [
  html("div", { class: "dim" }, `canary ${side(evidence.canary)}`),
  html("div", { class: "dim" }, `baseline ${side(evidence.baseline)}`),
];

/** @type {(figures: Figures) => string} */
function side({ requests, failures, unanswered, client_errors: clientErrors, latency_millis: latency }) {
  /** @type {(count: number) => string} */
  const part = (count) => percent(count / Math.max(requests, 1));
  const others = [unanswered && `${part(unanswered)} unanswered`, clientErrors && `${part(clientErrors)} 4xx`, latency && `${latency.toFixed(1)} ms`];
  return [`${part(failures)} of ${requests} failed`, ...others.filter(Boolean)].join(", ");
}
