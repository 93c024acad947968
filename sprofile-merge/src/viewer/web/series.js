// Charts of CPU and memory over time, and the marks for what befell a process.

import { el } from "./dom.js";
import { bytes, clock, coreCount, count, duration } from "./format.js";
import { ink, stateFill } from "./palette.js";
import { facts } from "./popups.js";
import { bucketAt } from "./summary.js";
import { scale } from "./time-axis.js";

/** @import { Grid, Process } from "./summary.js" */
/** @import { Range } from "./time-axis.js" */

/** @typedef {{ cores: Float64Array, resident: Float64Array }} Usage For each bucket. */
/** @typedef {{ from: number, to: number, kind: string, text: string }} Mark */

/** @type {(grid: Grid, processes: Process[]) => Usage} */
export const usageOf = (grid, processes) => {
  const [cores, resident] = [new Float64Array(grid.buckets), new Float64Array(grid.buckets)];
  for (const process of processes) {
    for (let at = 0, held = 0; at < process.points; at++) {
      const time = grid.start + (process.first + at) * grid.step;
      const inGap = process.gaps.some(([from, to]) => from <= time && time + grid.step <= to);
      held = process.resident[at] || held;
      cores[process.first + at] += process.cpu[at] / (grid.step * 1e6);
      resident[process.first + at] += inGap ? 0 : held;
    }
  }
  return { cores, resident };
};

/** @type {(process: Process) => Mark[]} */
export const marksOf = ({ name, gaps, losses, panics, ending, to }) => {
  /** @type {(kind: string, text: string, from: number, until?: number) => Mark} */
  const mark = (kind, text, from, until = from) => ({
    kind,
    text: `${name} ${text}`,
    from,
    to: until,
  });
  return [
    ...gaps.map(([a, b]) => mark("gap", `recorded nothing for ${duration((b - a) * 1e6)}`, a, b)),
    ...losses.map(([at, lost]) => mark("loss", `lost ${count(lost, "sample")}`, at)),
    ...panics.map(([at, message]) => mark("panic", `panicked: ${message}`, at)),
    ...(ending === "abrupt" ? [mark("abrupt", "ended without a clean stop", to)] : []),
  ];
};

/**
 * Averages buckets into columns at least `pixels` wide.
 * @type {(values: Float64Array, grid: Grid, range: Range, width: number, pixels: number) =>
 *   { left: number, right: number, mean: number, most: number }[]}
 */
export const columnsOf = (values, grid, range, width, pixels) => {
  const x = scale(range, width);
  const each = Math.ceil(pixels / x(range.from + grid.step));
  const columns = [];
  // A last bucket that the range barely enters would look like a fall.
  const [first, last] = [range.from, Math.max(range.from, range.to - grid.step / 2)].map((time) =>
    bucketAt(grid, time),
  );
  for (let at = first; at <= last; at += each) {
    const part = values.subarray(at, Math.min(at + each, last + 1));
    const [left, right] = [at, at + part.length].map((edge) => x(grid.start + edge * grid.step));
    const mean = part.reduce((sum, value) => sum + value) / part.length;
    columns.push({ left, right, mean, most: Math.max(...part) });
  }
  return columns;
};

/**
 * Draws an area from `base` up, with a line along its top. `heights` are in pixels.
 * @type {(pen: CanvasRenderingContext2D, columns: { left: number, right: number }[],
 *   heights: number[], base: number, colour: string, opacity: number) => void}
 */
export const drawArea = (pen, columns, heights, base, colour, opacity) => {
  const [area, line] = [new Path2D(), new Path2D()];
  area.moveTo(columns[0].left, base);
  columns.forEach(({ left, right }, at) => {
    // Columns too narrow to read as steps are joined by slopes.
    const edges = right - left > 12 ? [left, right] : [(left + right) / 2];
    for (const x of edges) {
      area.lineTo(x, base - heights[at]);
      const joined = opacity ? heights[at] || heights[at - 1] : heights[at] && heights[at - 1];
      if (joined) line.lineTo(x, base - heights[at]);
      else line.moveTo(x, base - heights[at]);
    }
  });
  area.lineTo(columns[columns.length - 1].right, base);
  pen.save();
  pen.fillStyle = pen.strokeStyle = colour;
  pen.lineJoin = "round";
  pen.lineWidth = 1.25;
  pen.stroke(line);
  pen.globalAlpha *= opacity;
  pen.fill(area);
  pen.restore();
};

/** Each kind has a shape of its own, 10 pixels wide. */
const SHAPES = new Map([
  ["loss", "M0 -5 5 4H-5Z"],
  ["panic", "M0 -5.5 5.5 0 0 5.5 -5.5 0Z"],
  ["abrupt", "M-5 -3 -3 -5 0 -2 3 -5 5 -3 2 0 5 3 3 5 0 2 -3 5 -5 3 -2 0Z"],
  ["gap", "M-4 -4.5h3v9h-3ZM1 -4.5h3v9h-3Z"],
]);

/** @type {(pen: CanvasRenderingContext2D, kind: string, x: number, y: number) => void} */
export const drawMark = (pen, kind, x, y) => {
  const shape = new Path2D(SHAPES.get(kind));
  pen.save();
  pen.translate(x, y);
  pen.strokeStyle = ink("surface");
  pen.lineWidth = 3;
  pen.stroke(shape);
  pen.fillStyle = ink(kind === "gap" ? "muted" : kind === "loss" ? "warning" : "danger");
  pen.fill(shape);
  pen.restore();
};

/**
 * @type {(pen: CanvasRenderingContext2D, marks: Mark[], range: Range, width: number,
 *   top: number, bottom: number) => void}
 */
export const drawMarks = (pen, marks, range, width, top, bottom) => {
  const x = scale(range, width);
  for (const { kind, from, to } of marks) {
    if (to < range.from || from > range.to) continue;
    pen.save();
    pen.fillStyle = kind === "gap" ? stateFill(pen, "other") : ink("danger");
    pen.globalAlpha = kind === "gap" ? 0.5 : kind === "loss" ? 0 : 0.35;
    pen.fillRect(x(from) - 0.5, top, x(to) - x(from) + 1, bottom - top);
    pen.restore();
    drawMark(pen, kind, Math.max(6, Math.min(width - 6, x((from + to) / 2))), top + 8);
  }
};

/**
 * A tooltip for one time. Marks within `near` ms of it are told.
 * @type {(usage: Usage, marks: Mark[], grid: Grid, time: number, near: number) => HTMLElement[]}
 */
export const describeUsage = (usage, marks, grid, time, near) => {
  const at = bucketAt(grid, time);
  const close = marks.filter(({ from, to }) => from - near <= time && time <= to + near);
  return [
    facts([
      ["Time", clock(grid.start + at * grid.step, grid.step)],
      ["CPU", coreCount(usage.cores[at])],
      ["Memory", usage.resident[at] ? bytes(usage.resident[at]) : "unknown"],
    ]),
    ...close.slice(0, 6).map(({ kind, text }) => el("p", `mark ${kind}`, text)),
  ];
};

/** @param {Float64Array} values */
export const peak = (values) => values.reduce((most, value) => Math.max(most, value), 0);

/**
 * One process's CPU as an area and its memory as a line, each to the scale of its own peak, but
 * CPU to at least one core.
 * @type {(pen: CanvasRenderingContext2D, process: Process, grid: Grid, range: Range,
 *   width: number, height: number) => void}
 */
export const drawProcess = (pen, process, grid, range, width, height) => {
  const { cores, resident } = usageOf(grid, [process]);
  const cpu = columnsOf(cores, grid, range, width, 5);
  const most = Math.max(1, ...cpu.map(({ mean }) => mean));
  const heights = cpu.map(({ mean }) => (mean / most) * (height - 4));
  drawArea(pen, cpu, heights, height - 1, ink("cpu"), 0.22);
  const [memory, limit] = [columnsOf(resident, grid, range, width, 2), peak(resident) || 1];
  const levels = memory.map(({ most }) => (most / limit) * (height - 5));
  drawArea(pen, memory, levels, height - 1, ink("memory"), 0);
  drawMarks(pen, marksOf(process), range, width, 2, height);
};
