// CPU and memory of the chosen processes over all of the logs, with the selected range marked.

import { canvas, el } from "./dom.js";
import { bytes, coreCount } from "./format.js";
import { ink } from "./palette.js";
import { onHover } from "./popups.js";
import { Selection } from "./selection.js";
import { columnsOf, describeUsage, drawArea, drawMarks, marksOf, peak, usageOf } from "./series.js";
import { drawAxis, onDrag, rangeForKey, scale, timeAt } from "./time-axis.js";

/** @import { App } from "./main.js" */
/** @import { State } from "./state.js" */
/** @import { Range } from "./time-axis.js" */

/** The lower edges of the axis and the two charts, which layout.css matches. */
const [AXIS, CPU, MEMORY] = [20, 62, 92];

/**
 * The cores used by what passes the filters within processes, if there are any such filters; and
 * the longest interval at which it was sampled.
 * @param {Selection} selection
 */
function matchingCores(selection) {
  const { state, cutsStacks, cutsContexts, cutsRoutes, summary } = selection;
  const cuts = cutsStacks || cutsContexts || cutsRoutes || summary.request;
  if (!cuts && ![state.thread, state.state, state.wait].flat().length) return null;
  const { cells, grid, lanes, processes } = summary;
  const running = summary.states.findIndex(({ measure }) => measure === "cpu");
  const cores = new Float64Array(grid.buckets);
  let interval = 0;
  for (let at = 0; at < cells.value.length; at++) {
    if (cells.state[at] !== running || !selection.lanes[cells.lane[at]]) continue;
    if (!selection.admits(at)) continue;
    cores[cells.bucket[at]] += cells.value[at] / (grid.step * 1e6);
    interval = Math.max(interval, processes[lanes[cells.lane[at]].process].interval);
  }
  return { cores, grid, interval };
}

/** @type {(app: App, range: Range, more?: Partial<State>) => void} */
export const selectRange = ({ whole, set }, { from, to }, more) =>
  set({ range: from <= whole.from && to >= whole.to ? "" : `${from}-${to}`, ...more });

/**
 * Lets keys move, zoom and clear the selected range.
 * @type {(app: App, element: HTMLElement) => void}
 */
export const onRangeKeys = (app, element) =>
  element.addEventListener("keydown", (event) => {
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    const moved = rangeForKey(event.key, app.selection, app.whole, app.summary.grid);
    const range = event.key === "Escape" ? app.whole : moved;
    if (!range) return;
    event.preventDefault();
    selectRange(app, range);
  });

/** @param {App} app */
export function overview(app) {
  const { whole, state } = app;
  const { grid } = whole;
  const selection = app.summary === whole ? app.selection : new Selection(whole, state);
  const processes = whole.processes.filter((_, at) => selection.processes[at]);
  const [usage, marks] = [usageOf(grid, processes), processes.flatMap(marksOf)];
  // The finer summary of a range lists requests that the whole has no room for.
  const isFinerOnly = app.summary.request && !selection.summary.request;
  const matching = matchingCores(isFinerOnly ? app.selection : selection);
  const cpuPeak = el("span", "hint");

  const help = "Overview. Plus and minus zoom, arrow keys move the range, Escape clears it.";
  const attributes = { class: "track", tabindex: 0, role: "application", "data-key": "overview" };
  const chart = canvas({ ...attributes, "aria-label": help }, (pen, width, height) => {
    drawAxis(pen, whole, width, height);
    const cpu = columnsOf(usage.cores, grid, whole, width, 5);
    const most = Math.max(...cpu.map(({ mean }) => mean));
    cpuPeak.textContent = `up to ${coreCount(most)}`;
    const tall = (/** @type {{ mean: number }} */ { mean }) =>
      Math.min(1, mean / (most || 1)) * (CPU - AXIS - 3);
    drawArea(pen, cpu, cpu.map(tall), CPU, ink(matching ? "faint" : "cpu"), 0.22);
    if (matching) {
      // Columns of less than a few samples would look like a comb.
      const pixels = Math.max(5, (4 * matching.interval * width) / (whole.to - whole.from));
      const part = columnsOf(matching.cores, matching.grid, whole, width, pixels);
      drawArea(pen, part, part.map(tall), CPU, ink("cpu"), 0.4);
    }
    const [memory, limit] = [
      columnsOf(usage.resident, grid, whole, width, 2),
      peak(usage.resident),
    ];
    const levels = memory.map(({ most }) => (most / (limit || 1)) * (MEMORY - CPU - 6));
    drawArea(pen, memory, levels, MEMORY, ink("memory"), 0.16);
    pen.fillStyle = ink("line");
    pen.fillRect(0, CPU, width, 1);
    drawMarks(pen, marks, whole, width, AXIS, height);

    if (!state.range) return;
    const [left, right] = [app.selection.from, app.selection.to].map(scale(whole, width));
    pen.fillStyle = ink("veil");
    pen.fillRect(0, AXIS, left, height);
    pen.fillRect(right, AXIS, width - right, height);
    pen.strokeStyle = ink("accent");
    pen.lineWidth = 1.5;
    pen.strokeRect(left, 0.75, Math.max(1, right - left), height - 1.5);
  });
  onHover(chart, (event) => {
    const near = ((whole.to - whole.from) * 8) / chart.clientWidth;
    return describeUsage(usage, marks, grid, timeAt(whole, chart, event), near);
  });
  onRangeKeys(app, chart);

  const memoryPeak = peak(usage.resident) ? `up to ${bytes(peak(usage.resident))}` : "unknown";
  const labels = [
    el("div", "cpu", el("b", {}, "CPU"), cpuPeak),
    el("div", "memory", el("b", {}, "Memory"), el("span", "hint", memoryPeak)),
  ];
  const element = el("section", { class: "overview", "aria-label": "Overview" });
  element.append(el("div", "gutter", labels), chart);
  onDrag(element, whole, grid, (range) => selectRange(app, range));
  return element;
}
