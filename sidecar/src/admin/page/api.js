// Asks the sidecar's admin API.

/** @import { Documents } from "./types" */

const TIMEOUT_MS = 10000;

/** The sidecar has answered, and the answer is an error. */
export class Refusal extends Error {
  /**
   * @param {number} status
   * @param {string} cause
   */
  constructor(status, cause) {
    super(cause);
    this.status = status;
  }
}

/**
 * @template {keyof Documents} Name
 * @param {Name} name
 * @param {{app?: string, body?: object}} question
 * @returns {Promise<Documents[Name]>}
 */
export async function ask(name, { app, body } = {}) {
  const query = app === undefined ? "" : `?app=${encodeURIComponent(app)}`;
  // A URL with a password in it cannot be fetched, so only the origin and path are used.
  const url = new URL(`v1/${name}${query}`, location.origin + location.pathname);
  const post = body && { method: "POST", body: JSON.stringify(body) };
  const response = await fetch(url, { ...post, headers: { "X-Serin-Page": "1" }, signal: AbortSignal.timeout(TIMEOUT_MS) });
  if (!response.ok) throw new Refusal(response.status, (await response.text()).trim());
  return response.json();
}

/** @type {(error: unknown) => string} */
export const causeOf = (error) => (error instanceof Error ? error.message : String(error));

/**
 * Looks up a name from Consul, which may be one like `constructor`.
 * @type {<T>(record: Record<string, T>, name: string) => T | undefined}
 */
export const own = (record, name) => (Object.hasOwn(record, name) ? record[name] : undefined);
