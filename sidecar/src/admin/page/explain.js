// The box that asks /v1/explain.

import { ask, percent, show, terms } from "./dom.js";

const INSTANCES_SHOWN = 10;

export async function explain(event) {
  event.preventDefault();
  const { url, headers, client } = Object.fromEntries(new FormData(event.target));
  const body = JSON.stringify({ url, headers: headers.split("\n"), client_ip: client.trim() || null });
  const answer = ask("v1/explain", { method: "POST", body });
  show("explanation", terms(await answer.then(describe, (error) => [["Error", error.message]])));
}

function describe(answer) {
  const list = (all) => all.slice(0, INSTANCES_SHOWN).join(", ") + (all.length > INSTANCES_SHOWN ? ` and ${all.length - INSTANCES_SHOWN} more` : "");
  return [
    ["App", answer.app ?? "none"],
    answer.held && ["Held", answer.held.cause],
    answer.grouping && ["Key", answer.key ? `"${answer.key}", from ${answer.grouping}` : `none in ${answer.grouping}`],
    answer.refused ? ["Refused", `${answer.refused}, ${answer.reason}`] : ["Rule", answer.reason],
    ...answer.versions.flatMap(({ id, chance, instances }) => [
      ["Version", chance < 1 ? `${id}, ${percent(chance)} of the time` : id],
      ["Instances", list(instances)],
    ]),
  ].filter(Boolean);
}
