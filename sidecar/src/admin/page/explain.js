// The box that says where a request would go.

import { ask, causeOf } from "./api.js";
import { show, terms } from "./dom.js";
import { firstOf, percent } from "./format.js";

/** @import { Explanation } from "./types" */
/** @typedef {[string, string]} Term */

const INSTANCES_SHOWN = 10;

/** @type {object | null} */
let question = null;

/** The number of the latest asking, since answers may come out of order. */
let askings = 0;

/** @type {(form: HTMLFormElement) => Promise<void>} */
export function explain(form) {
  const fields = new FormData(form);
  const [method, url, headers, client] = ["method", "url", "headers", "client"].map((name) => String(fields.get(name)).trim());
  question = { method: method || null, url, headers: headers.split("\n"), client_ip: client || null };
  return explainAgain();
}

/**
 * Call this when the routes have changed, so that the answer stays true.
 * @type {() => Promise<void>}
 */
export async function explainAgain() {
  if (!question) return;
  const asking = ++askings;
  const answer = await ask("explain", { body: question }).then(describe, (error) => labelled("Error", [causeOf(error)]));
  if (asking === askings) show("explanation", terms(answer));
}

/**
 * Call this when the form has changed, so that no answer stands under another question.
 * @type {() => void}
 */
export function forgetExplanation() {
  [question, askings] = [null, askings + 1];
  show("explanation");
}

/** @type {(label: string, texts: (string | null | false)[]) => Term[]} */
const labelled = (label, texts) => texts.flatMap((text) => (text ? [/** @type {Term} */ ([label, text])] : []));

/** @type {(answer: Explanation) => Term[]} */
const describe = (answer) => [
  ...labelled("App", [answer.app ?? "none"]),
  ...labelled("Held", [answer.held && answer.held.cause]),
  ...labelled("Key", [answer.grouping && (answer.key ? `"${answer.key}", from ${answer.grouping}` : `none in ${answer.grouping}`)]),
  ...labelled("Match", answer.matches.map(describeMatch)),
  ...labelled("Skipped", [
    answer.untrusted_for && `the request names ${answer.untrusted_for}, but its client is not in trustedSources`,
    answer.untrusted_lane && "the request names a lane, but its client is not trusted",
    ...answer.passed_over,
  ]),
  ...(answer.refused ? labelled("Refused", [`${answer.refused}, ${answer.reason}`]) : labelled("Rule", [answer.reason])),
  ...answer.versions.flatMap(({ id, chance, instances }) => [
    ...labelled("Version", [chance < 1 ? `${id}, ${percent(chance)} of the time` : id]),
    ...labelled("Instances", [firstOf(instances, INSTANCES_SHOWN)]),
  ]),
  ...labelled("Cookie", [answer.sets_cookie && "the response sets one, which keeps the client on its version"]),
  ...labelled("Mirror", Object.entries(answer.mirrors).map(([id, chance]) => `${id} gets a copy of ${percent(chance)} of such requests`)),
  ...labelled("Path", [!answer.refused && answer.target]),
];

/** @type {(outcome: Explanation["matches"][number]) => string} */
function describeMatch({ version, up, matched, conditions }) {
  const verdict = !matched ? "does not match" : up ? "matches" : "would match, but is not up";
  return `${version} ${verdict}: ${conditions.map(({ text, holds }) => `${text} is ${holds}`).join("; ")}`;
}
