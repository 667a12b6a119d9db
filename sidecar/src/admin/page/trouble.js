// Lists all that is wrong. The header, the banner and the order of the apps come from this one list.

import { clock, foreign, html } from "./dom.js";
import { count, percent, shellWord } from "./format.js";

/** @import { Content, Status, Trouble } from "./types" */

/** @type {(label: string, verdict: string, app: string | null, ...text: Content[]) => Trouble} */
const error = (label, verdict, app, ...text) => ({ level: "error", label, verdict, app, text });

/** @type {(label: string, app: string | null, ...text: Content[]) => Trouble} */
const warning = (label, app, ...text) => ({ level: "warning", label, verdict: "needs attention", app, text });

/** @type {(words: string, app: string) => Content} */
const command = (words, app) => html("code", {}, `serin ${words} `, foreign(shellWord(app)));

/**
 * Returns the worst trouble first.
 * @param {Status} status
 * @param {Status | null} before The status of a second earlier.
 * @returns {Trouble[]}
 */
export function troublesOf(status, before) {
  const all = [...ofSource(status), ...ofRequests(status), ...ofProxies(status, before), ...ofRoutes(status), ...ofRollouts(status)];
  return [...all.filter((it) => it.level === "error"), ...all.filter((it) => it.level === "warning")];
}

/** @type {(status: Status) => Trouble[]} */
const ofSource = ({ ready, stale, gossip, save_failure: unsaved, node }) => [
  ...(ready ? [] : [error("Not ready", "not ready", null, "the sidecar has no routes yet.")]),
  ...[...Map.groupBy(stale, (fault) => fault.cause).values()].map(([fault, ...alike]) => error("Stale", "stale", null,
    foreign(fault.subject), alike.length > 0 && ` and ${alike.length} more`, " cannot be read since ", clock(fault.since), ": ", foreign(fault.cause))),
  ...(gossip?.cut_off ? [warning("Cut off", null, "no other gossip member answers this sidecar.")] : []),
  ...(unsaved ? [warning("Not saved", null, "the routes cannot be saved since ", clock(unsaved.since), ": ", foreign(unsaved.cause))] : []),
  ...(node?.problems ?? []).map((problem) => warning("Catalog", null, foreign(problem))),
];

/** @type {(status: Status) => Trouble[]} */
const ofRequests = ({ unserved, failing, refused, ejected, window_seconds: seconds }) => [
  ...unserved.map(({ app, reason, cause }) => (reason === "disabled"
    ? warning("Disabled", app, "requests get 503, since the app is disabled.")
    : error("Unserved", "refusing requests", app, "requests get 503: ", foreign(cause)))),
  ...failing.map(({ app, version, requests, errors }) => error("Failing", "failing requests", app,
    foreign(version), ` failed ${percent(errors / requests)} of ${count(requests, "request")} in ${seconds} s.`)),
  // Any client can ask for an unknown app, so those refusals say nothing about serin.
  ...refused.filter((it) => it.reason !== "unknown_app").map(({ app, requests, since, reason }) => warning("Refused", app,
    `proxies have refused ${count(requests, "request")} since `, clock(since), `: ${reason}`)),
  ...ejected.map(({ app, version, instance, address, workers }) => warning("Ejected", app,
    "the instance ", foreign(instance), " of ", foreign(version), `, at ${address}, is left out by ${count(workers, "worker")}.`)),
];

/** @type {(status: Status, before: Status | null) => Trouble[]} */
function ofProxies({ lost_proxies: lost, proxies, unsupported }, before) {
  // Each worker is behind for a moment at every change.
  const wasBehind = new Map(before?.proxies.filter((it) => !it.current).map((it) => [it.id, it.map]));
  const stuck = proxies.filter((it) => it.error || (!it.current && wasBehind.get(it.id) === it.map));
  return [
    ...lost.map(({ name, silent_seconds: seconds }) => error("Proxy lost", "proxy lost", null,
      "the proxy ", foreign(name), ` no longer follows this sidecar. It last polled ${seconds} s ago.`)),
    ...stuck.map(({ id, error: cause }) => warning("Behind", null,
      "the worker ", foreign(id), " does not have the latest routes", cause && [": ", foreign(cause)])),
    ...unsupported.map(({ app, needs, key, cause }) => (cause
      ? error("Unsupported", "refusing requests", app, "requests get 503, since Envoy refused a cluster: ", foreign(cause))
      : warning("Unsupported", app, `a proxy cannot honour ${key ?? needs}. Upgrade it, and write its configuration again.`))),
  ];
}

/** @type {(status: Status) => Trouble[]} */
const ofRoutes = ({ holds, fallbacks, overrides, rejected }) => [
  ...holds.map(({ app, kind, cause, since }) => warning("Held", app,
    `${cause}. It has kept its last working routes since `, clock(since), ". ", command("accept", app), " ends this hold. ",
    kind === "removal" ? "The app is then removed, and its requests get 404." : "Its requests then get 503 until a version with weight is up.")),
  ...fallbacks.map(({ app, versions, since }) => warning("Fallback", app,
    "no version with weight is up, so ", foreign(versions.join(", ")), " has served since ", clock(since), ".")),
  ...overrides.map(({ app, weights, disable, until, by, reason }) => warning("Override", app,
    foreign([...Object.entries(weights).map((pair) => pair.join("=")), ...disable.map((id) => `${id} disabled`)].join(", ")),
    " until ", clock(until), ", by ", foreign(reason ? `${by}: ${reason}` : by))),
  ...rejected.map(({ app, key, cause }) => warning("Rejected", app, "the last good rules stay, because of ", foreign(key), ": ", foreign(cause))),
];

/** @type {(status: Status) => Trouble[]} */
const ofRollouts = ({ rollouts, rollbacks }) => [
  ...rollouts.filter((it) => it.uncontrolled).map(({ app, version }) => warning("No controller", app,
    "nothing judges the canary ", foreign(version), ". Run its release again, or start a sidecar with --controller.")),
  ...rollouts.filter((it) => it.phase === "paused").map(({ app, version, events }) => warning("Paused", app,
    "the release of ", foreign(version), " is paused: ", foreign(events.at(-1)?.cause ?? ""))),
  ...rollbacks.map(({ app, version, cause, since }) => warning("Rolled back", app,
    foreign(version), " was rolled back at ", clock(since), ": ", foreign(cause))),
];
