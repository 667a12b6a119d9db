// Numbers, times and lists as text.

/** @type {(part: number) => string} */
export const percent = (part) => `${Number((part * 100).toFixed(2))}%`;

/** @type {(requests: number, seconds: number) => string} */
export const rate = (requests, seconds) => `${Number((requests / seconds).toFixed(requests < 100 ? 1 : 0))}/s`;

/** @type {(number: number, noun: string) => string} */
export const count = (number, noun) => `${number} ${noun}${number === 1 ? "" : "s"}`;

/** @type {(all: string[], shown: number) => string} */
export const firstOf = (all, shown) => all.slice(0, shown).join(", ") + (all.length > shown ? ` and ${all.length - shown} more` : "");

/**
 * Sweden's form is that of ISO 8601, such as `2026-03-01 14:05:09`. The zone is the reader's.
 * @type {(time: string) => string}
 */
export const dateAndTime = (time) => new Date(time).toLocaleString("sv-SE");

/**
 * Quotes a name for a command that the reader may paste into a shell.
 * @type {(name: string) => string}
 */
export const shellWord = (name) => (/^\w[\w./-]*$/.test(name) ? name : `-- '${name.replaceAll("'", "'\\''")}'`);
