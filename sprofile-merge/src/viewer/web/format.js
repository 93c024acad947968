// Numbers, times and names as people read them. Figures match the command's.

/** @type {(value: number, unit: string) => string} */
const rounded = (value, unit) =>
  `${value.toFixed(Number(value < 99.95) + Number(value < 9.995))} ${unit}`;

/** @type {(n: number, width?: number) => string} */
const pad = (n, width = 2) => String(Math.floor(n)).padStart(width, "0");

/** @param {number} ns */
export function duration(ns) {
  const seconds = Math.round(ns / 1e9);
  if (ns === 0) return "0";
  if (ns < 999_500) return `${Math.ceil(ns / 1000)} µs`;
  if (ns < 999_500_000) return ns % 1e6 === 0 ? `${ns / 1e6} ms` : rounded(ns / 1e6, "ms");
  if (seconds < 120) return rounded(ns / 1e9, "s");
  if (seconds < 3600) return `${Math.floor(seconds / 60)}m ${pad(seconds % 60)}s`;
  if (seconds < 360_000) return `${Math.floor(seconds / 3600)}h ${pad((seconds / 60) % 60)}m`;
  return `${Math.floor(seconds / 86_400)}d ${pad((seconds / 3600) % 24)}h`;
}

/** @param {number} n */
export function bytes(n) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(n, 1)) / 10));
  const unit = ["B", "KiB", "MiB", "GiB", "TiB"][power];
  return power === 0 ? `${Math.round(n)} B` : rounded(n / 1024 ** power, unit);
}

/** @type {(value: number, unit: string) => string} */
export const amount = (value, unit) => (unit === "ns" ? duration(value) : bytes(value));

/** @param {number} share From 0 to 1. */
export function percent(share) {
  if (share > 0 && share < 0.0005) return "<0.1%";
  return share >= 0.9995 && share <= 1 ? "100%" : `${((share || 0) * 100).toFixed(1)}%`;
}

/** @param {number} cores */
export const coreCount = (cores) => rounded(cores, "cores");

/** @type {(n: number, noun: string) => string} */
export const count = (n, noun) =>
  `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : noun.endsWith("s") ? "es" : "s"}`;

/** @param {number} ms Unix time. */
export function date(ms) {
  const time = new Date(ms);
  return `${time.getFullYear()}-${pad(time.getMonth() + 1)}-${pad(time.getDate())}`;
}

/**
 * The time of day in the browser's zone, with as many digits as tell steps of `step` ms apart.
 * @type {(ms: number, step: number) => string}
 */
export const clock = (ms, step) => {
  const time = new Date(ms);
  const digits = step < 1000 ? Math.min(3, Math.ceil(3 - Math.log10(step))) : 0;
  const fraction = digits ? `.${pad(time.getMilliseconds(), 3).slice(0, digits)}` : "";
  const seconds = step % 60_000 === 0 ? "" : `:${pad(time.getSeconds())}${fraction}`;
  return `${pad(time.getHours())}:${pad(time.getMinutes())}${seconds}`;
};

/** @type {(from: number, to: number, step: number) => string} */
export const period = (from, to, step) => {
  const day = (/** @type {number} */ ms) =>
    date(from) === date(to) ? "" : `${date(ms).slice(5)} `;
  return `${day(from)}${clock(from, step)} – ${day(to)}${clock(to, step)}`;
};

/** @param {number} ms */
export function zone(ms) {
  const parts = new Intl.DateTimeFormat("en", { timeZoneName: "short" }).formatToParts(ms);
  return parts.find((part) => part.type === "timeZoneName")?.value ?? "";
}

/** @param {string[]} contexts Outermost first. */
export const nest = (contexts) => contexts.join(" › ");

/**
 * The command's remarks follow a label, and may lack a capital and a full stop.
 * @param {string} text
 */
export const sentence = (text) =>
  text
    .replace(/^[a-z]+(?= )/, (word) => word[0].toUpperCase() + word.slice(1))
    .replace(/\.?$/, ".");

/**
 * Spells out whatever is invisible or could reorder the text around it.
 * @param {string} text
 */
export const visible = (text) =>
  text.replace(
    /[\p{Cc}\u2028-\u202e\u2066-\u2069]/gu,
    (c) => `\\u{${c.charCodeAt(0).toString(16)}}`,
  );

/**
 * A function's path and its own name, with any closure suffix: `app::Row::` and `parse`.
 * @param {string} name
 * @returns {[string, string]}
 */
export function splitName(name) {
  let [depth, cut] = [0, 0];
  for (let at = 0; at < name.length; at++) {
    if (name[at] === "<") depth++;
    else if (name[at] === ">" && name[at - 1] !== "-") depth--;
    else if (depth === 0 && name.startsWith("::", at) && !"{<".includes(name[at + 2])) cut = at + 2;
  }
  return [name.slice(0, cut), name.slice(cut)];
}
