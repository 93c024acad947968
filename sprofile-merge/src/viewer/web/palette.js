// Colours. States use Okabe and Ito's hues, which colour-blind readers can tell apart; states that
// share a hue differ in texture.

import { canvas } from "./dom.js";

export const FONT = `12px ${getComputedStyle(document.body).fontFamily}`;
export const SMALL_FONT = FONT.replace("12px", "10.5px");

const isDark = () => document.documentElement.dataset.theme === "dark";

/** @type {Map<string, string | CanvasPattern>} */
const cache = new Map();

/** @param {string} theme `light`, `dark`, or empty for the system's. */
export function applyTheme(theme) {
  const dark = theme ? theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  if (dark !== isDark()) cache.clear();
  document.documentElement.dataset.theme = dark ? "dark" : "light";
}

/** @param {string} name One of theme.css's variables. */
export function ink(name) {
  const key = `--${name}`;
  if (!cache.has(key)) cache.set(key, getComputedStyle(document.body).getPropertyValue(key));
  return String(cache.get(key));
}

/**
 * Waits that usually mean a thread has nothing to do are pale, so that work stands out.
 * @type {Record<string, string>}
 */
const STATES = {
  running: "running",
  ready: "ready",
  lock: "lock",
  condition: "sync",
  channel: "sync stripes",
  join: "sync dots",
  network: "io",
  poll: "poll dots",
  pipe: "io stripes",
  disk: "disk",
  child: "disk stripes",
  stopped: "lock stripes",
  other: "rest stripes",
  sleep: "rest dots",
  idle: "rest",
  file: "disk dots",
  profiler: "rest stripes",
  queued: "ready stripes",
  timer: "rest dots",
  socket: "io",
  semaphore: "lock dots",
  task: "sync dots",
};

/** @type {(pen: CanvasRenderingContext2D, state: string) => string | CanvasPattern} */
export const stateFill = (pen, state) => {
  const [hue, texture] = (STATES[state] ?? "rest stripes").split(" ");
  if (!texture) return ink(hue);
  const known = cache.get(state);
  if (known) return known;
  const tile = new OffscreenCanvas(12, 12);
  const brush = /** @type {OffscreenCanvasRenderingContext2D} */ (tile.getContext("2d"));
  brush.fillStyle = ink(hue);
  brush.fillRect(0, 0, 12, 12);
  brush.fillStyle = brush.strokeStyle = ink(`${hue}-texture`) || ink("texture");
  brush.lineWidth = 2.5;
  if (texture === "dots") brush.fillRect(4, 4, 4, 4);
  else brush.stroke(new Path2D("M-3 15 15 -3M-3 3 3 -3M9 15 15 9"));
  const pattern = pen.createPattern(tile, "repeat");
  pattern?.setTransform(new DOMMatrix().scale(0.5));
  cache.set(state, pattern ?? ink(hue));
  return pattern ?? ink(hue);
};

/** @param {string} state */
export const swatch = (state) =>
  canvas({ class: "swatch", "aria-hidden": true }, (pen, width, height) => {
    pen.fillStyle = stateFill(pen, state);
    pen.fillRect(0, 0, width, height);
  });

/**
 * From 0 to 1.
 * @param {string} text
 */
function hash(text) {
  let sum = 0x811c9dc5;
  for (let at = 0; at < text.length; at++) sum = Math.imul(sum ^ text.charCodeAt(at), 0x01000193);
  return (Math.imul(sum ^ (sum >>> 15), 0x2c1b3c6d) >>> 0) / 2 ** 32;
}

/** @typedef {"own" | "library" | "marker" | "group"} Role */

/**
 * Depends on the name alone: warm for the user's code, cool for libraries'.
 * @type {(name: string, role: Role) => string}
 */
export const frameColour = (name, role) => {
  if (role === "marker") return ink("marker");
  if (role === "group") return ink("group");
  const [tone, shade] = [hash(name), hash(`${name}.`)];
  const [hue, chroma] = role === "own" ? [40 + tone * 40, 0.1] : [215 + tone * 50, 0.04];
  const light = isDark()
    ? 0.41 + shade * 0.08
    : (role === "own" ? 0.8 + tone * 0.04 : 0.86) + shade * 0.06;
  return `oklch(${light} ${isDark() ? chroma * 0.9 : chroma} ${hue})`;
};

/** @param {string} name */
export const contextColour = (name) =>
  `oklch(${isDark() ? 0.4 : 0.9} 0.05 ${Math.floor(hash(name) * 12) * 30})`;

/** @param {number} change From -1, all gone, to 1, all new. */
export function changeColour(change) {
  if (change === 0) return ink("marker");
  const strength = 0.25 + 0.75 * Math.min(1, Math.abs(change) * 2);
  const light = isDark() ? 0.36 + strength * 0.14 : 0.93 - strength * 0.19;
  return `oklch(${light} ${strength * 0.14} ${change > 0 ? 35 : 250})`;
}
