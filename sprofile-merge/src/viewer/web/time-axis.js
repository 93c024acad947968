// Time along the x axis: its scale, its labels, and dragging over it.

import { el, pixelIn } from "./dom.js";
import { clock, date, duration } from "./format.js";
import { ink, SMALL_FONT } from "./palette.js";

/** @import { Grid } from "./summary.js" */
/** @typedef {{ from: number, to: number }} Range */

/** @type {(range: Range, width: number) => (time: number) => number} */
export const scale =
  ({ from, to }, width) =>
  (time) =>
    ((time - from) / (to - from || 1)) * width;

/** @type {(range: Range, element: Element, event: MouseEvent) => number} */
export const timeAt = ({ from, to }, element, event) => {
  const part = pixelIn(element, event).x / element.getBoundingClientRect().width;
  return from + Math.max(0, Math.min(1, part)) * (to - from);
};

const STEPS = [
  ...[1, 2, 5, 10, 20, 50, 100, 200, 500],
  ...[1, 2, 5, 10, 15, 30].map((seconds) => seconds * 1000),
  ...[1, 2, 5, 10, 15, 30, 60, 120, 180, 360, 720, 1440].map((minutes) => minutes * 60_000),
];

/** @type {(pen: CanvasRenderingContext2D, range: Range, width: number, height: number) => void} */
export const drawAxis = (pen, range, width, height) => {
  const [x, day] = [scale(range, width), 86_400_000];
  const least = ((range.to - range.from) * 96) / width;
  const step = STEPS.find((step) => step >= least) ?? Math.ceil(least / day) * day;
  const offset = new Date(range.from).getTimezoneOffset() * 60_000;
  pen.font = SMALL_FONT;
  for (let t = Math.ceil((range.from - offset) / step) * step + offset; t < range.to; t += step) {
    pen.fillStyle = ink("line");
    pen.fillRect(Math.round(x(t)), 0, 1, height);
    pen.fillStyle = ink("muted");
    const midnight = step >= 60_000 && (t - offset) % day === 0;
    const label = midnight ? date(t) : clock(t, step);
    if (x(t) + 5 + pen.measureText(label).width < width) pen.fillText(label, x(t) + 5, 10);
  }
};

/**
 * The range from one time to another, moved to the nearest edges of buckets.
 * @type {(grid: Grid, one: number, other: number) => Range}
 */
export const snap = ({ start, step }, one, other) => {
  const edge = (/** @type {number} */ time) => start + Math.round((time - start) / step) * step;
  const from = edge(Math.min(one, other));
  return { from, to: Math.max(from + step, edge(Math.max(one, other))) };
};

/**
 * Lets the user drag out a range on any canvas within `area`.
 * @type {(area: HTMLElement, range: Range, grid: Grid, select: (range: Range, track: HTMLElement) => void) => void}
 */
export const onDrag = (area, range, grid, select) => {
  area.addEventListener("pointerdown", (down) => {
    const { target } = down;
    if (down.button !== 0 || !(target instanceof HTMLCanvasElement)) return;
    if (!target.classList.contains("track")) return;
    const [band, dragging] = [el("div", "band"), new AbortController()];
    const ends = (/** @type {PointerEvent} */ event) =>
      snap(grid, timeAt(range, target, down), timeAt(range, target, event));
    const move = (/** @type {PointerEvent} */ event) => {
      if (!band.isConnected && Math.abs(event.clientX - down.clientX) < 4) return;
      const { from, to } = ends(event);
      const x = scale(range, target.clientWidth);
      const left = target.getBoundingClientRect().left - area.getBoundingClientRect().left;
      band.style.left = `${left + x(from)}px`;
      band.style.width = `${x(to) - x(from)}px`;
      band.replaceChildren(el("span", {}, duration((to - from) * 1e6)));
      area.append(band);
    };
    const finish = (/** @type {PointerEvent} */ event) => {
      dragging.abort();
      if (band.isConnected && event.type === "pointerup") select(ends(event), target);
      band.remove();
    };
    addEventListener("pointermove", move, dragging);
    addEventListener("pointerup", finish, dragging);
    addEventListener("pointercancel", finish, dragging);
  });
};

/**
 * The range that a key makes of `range`: arrows move it, + and - zoom.
 * @type {(key: string, range: Range, whole: Range, grid: Grid) => Range | null}
 */
export const rangeForKey = (key, { from, to }, whole, grid) => {
  /** @type {Record<string, number[]>} */
  const moves = {
    ArrowLeft: [-0.25, -0.25],
    ArrowRight: [0.25, 0.25],
    "+": [0.25, -0.25],
    "=": [0.25, -0.25],
    "-": [-0.5, 0.5],
  };
  if (!Object.hasOwn(moves, key)) return null;
  const [left, right] = moves[key].map((part) => part * Math.max(to - from, 3 * grid.step));
  const length = Math.max(grid.step, Math.min(whole.to - whole.from, to + right - from - left));
  const start = Math.max(whole.from, Math.min(whole.to - length, from + left));
  return snap(grid, start, start + length);
};
