// The chosen app's history, which is in Consul.

import { ask, causeOf } from "./api.js";
import { clock, foreign, html, note, show, table } from "./dom.js";

/** @import { Content, HistoryEntry, Status } from "./types" */

const ENTRIES_SHOWN = 50;

/** Each reading is a request to Consul, so an app that has not changed is read only this often. */
const READ_EVERY_MS = 30000;

let last = { name: "", changedAt: "", readAt: 0 };

/** @type {(status: Status, name: string, changedAt: string) => Promise<void>} */
export async function showHistory(status, name, changedAt) {
  if (name === last.name && changedAt === last.changedAt && Date.now() < last.readAt + READ_EVERY_MS) return;
  if (name !== last.name) show("history", note(status.fleet ? "Reading it from Consul." : "This sidecar keeps none."));
  const reading = { name, changedAt, readAt: Date.now() };
  last = reading;
  if (!status.fleet) return;
  const content = await ask("history", { app: name }).then(
    ({ history }) => describe(history),
    (error) => note("The history cannot be read: ", foreign(causeOf(error))));
  if (last === reading) show("history", content);
}

/** @type {(entries: HistoryEntry[]) => Content} */
function describe(entries) {
  const rows = entries.slice(0, ENTRIES_SHOWN).map(({ at, by, action, reason, changes }) =>
    [clock(at), foreign(by), [foreign(reason ? `${action}: ${reason}` : action), changes.map(difference)]]);
  return [
    rows.length ? table(["Time", "By", "Change"], rows) : note("No command of serin has changed this app."),
    entries.length > ENTRIES_SHOWN && note(`serin history lists ${entries.length - ENTRIES_SHOWN} more.`),
  ];
}

/** @type {(change: HistoryEntry["changes"][number]) => Content} */
const difference = (change) => html("div", {}, html("code", {}, foreign(change.key), ": ",
  change.old !== null && [html("del", {}, foreign(change.old || '""')), " → "],
  html("ins", {}, change.new === null ? "deleted" : foreign(change.new || '""'))));
