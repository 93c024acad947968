// One lane of the timeline: its states over time, and the contexts under them.

import { ranked, tally } from "./calls.js";
import { canvas, el, fit, pixelIn } from "./dom.js";
import { clock, percent, visible } from "./format.js";
import { contextColour, ink, SMALL_FONT, stateFill, swatch } from "./palette.js";
import { facts, onHover, stackList } from "./popups.js";
import { toggle } from "./state.js";
import { bucketAt, contextName, isOwn } from "./summary.js";
import { scale, timeAt } from "./time-axis.js";

/** @import { App } from "./main.js" */
/** @import { Selection } from "./selection.js" */
/** @import { Summary } from "./summary.js" */

const [STATES_TOP, STATES_HEIGHT, CONTEXT_HEIGHT] = [2, 16, 14];

/** @type {WeakMap<Summary, number[]>} */
const depths = new WeakMap();

/**
 * How many bars of contexts these lanes have.
 * @type {(summary: Summary, lanes: number[]) => number}
 */
const contextRows = (summary, lanes) => {
  const { cells, contexts } = summary;
  const nested = (/** @type {number} */ node) => contexts.parent[node] !== 0;
  const known =
    depths.get(summary) ??
    summary.lanes.map(({ start, end }) => {
      const used = cells.context.subarray(start, end);
      return used.some(nested) ? 2 : Number(used.some(Boolean));
    });
  depths.set(summary, known);
  return lanes.reduce((most, lane) => Math.max(most, known[lane]), 0);
};

/** @type {(summary: Summary, lanes: number[]) => number} */
export const laneHeight = (summary, lanes) =>
  STATES_TOP + STATES_HEIGHT + 2 + contextRows(summary, lanes) * CONTEXT_HEIGHT;

/** @type {(selection: Selection, stack: number) => { name: string, own: boolean }[]} */
export const framesOf = (selection, stack) =>
  selection
    .path(stack)
    .toReversed()
    .map((label) => ({
      name: selection.functionName(label),
      own: isOwn(selection.summary, label),
    }));

/**
 * Whether each state is part of pending tasks' time, or else of threads'.
 * @type {(summary: Summary, ofTasks: boolean) => boolean[]}
 */
export const timeStates = ({ states }, ofTasks) =>
  states.map(({ measure }) =>
    (ofTasks ? ["awaiting", "queued"] : ["cpu", "ready", "wait"]).includes(measure),
  );

/**
 * The cells of each column, of `each` buckets.
 * @type {(selection: Selection, lanes: number[], each: number, ofTasks: boolean) => number[][]}
 */
const columnCells = ({ summary, first, last }, lanes, each, ofTasks) => {
  const { cells, grid } = summary;
  const drawn = timeStates(summary, ofTasks);
  /** @type {number[][]} */
  const columns = Array.from({ length: Math.ceil((last - first) / each) }, () => []);
  for (const { start, end } of lanes.map((lane) => summary.lanes[lane])) {
    for (let at = start; at < end && cells.bucket[at] < last; at++) {
      if (cells.bucket[at] < first || !drawn[cells.state[at]]) continue;
      columns[Math.floor((cells.bucket[at] - first) / each)].push(at);
    }
  }
  // A sample stands for the time before it, which may be more than a column.
  const lane = summary.lanes[lanes[0]];
  const { interval } = summary.processes[lane.process];
  const reach = ofTasks || isThreadless(lane) ? 0 : Math.round((2 * interval) / (each * grid.step));
  for (let at = columns.length - 2, empty = 0; at >= 0; at--) {
    empty = columns[at].length ? 0 : empty + 1;
    if (empty && empty <= reach) columns[at] = columns[at + 1];
  }
  return columns;
};

/** @type {(lane: { name: string }) => boolean} */
export const isThreadless = ({ name }) => name === "[no thread]";

/**
 * The context that has most of some cells' time in any context, as its node at each depth.
 * @type {(summary: Summary, cells: number[]) => number[]}
 */
const leadingContext = ({ cells, contexts }, column) => {
  /** @type {Map<number, number>} */
  const sums = new Map();
  for (const at of column) if (cells.context[at]) tally(sums, cells.context[at], cells.value[at]);
  const nodes = [];
  for (let node = ranked(sums)[0]?.[0]; node; node = contexts.parent[node]) nodes.unshift(node);
  return nodes;
};

/**
 * A column with less time than `least` does not reach the top.
 * @type {(pen: CanvasRenderingContext2D, selection: Selection, columns: number[][],
 *   edge: (column: number) => number, least: number) => void}
 */
const drawStates = (pen, selection, columns, edge, least) => {
  const { cells, states } = selection.summary;
  const shapes = [...states, ...states].map(() => new Path2D());
  const sums = new Float64Array(shapes.length);
  columns.forEach((column, at) => {
    let [total, y] = [0, STATES_TOP + STATES_HEIGHT];
    sums.fill(0);
    for (const cell of column) {
      const passes = selection.lanes[cells.lane[cell]] && selection.admits(cell);
      sums[2 * cells.state[cell] + Number(!passes)] += cells.value[cell];
      total += cells.value[cell];
    }
    sums.forEach((sum, shape) => {
      const height = (sum / Math.max(total, least)) * STATES_HEIGHT;
      if (sum) shapes[shape].rect(edge(at), (y -= height), edge(at + 1) - edge(at), height);
    });
  });
  shapes.forEach((shape, at) => {
    pen.globalAlpha = at % 2 ? 0.16 : 1;
    pen.fillStyle = stateFill(pen, states[at >> 1].name);
    pen.fill(shape);
  });
};

/**
 * @type {(pen: CanvasRenderingContext2D, selection: Selection, leaders: number[][],
 *   depth: number, edge: (column: number) => number) => void}
 */
const drawContexts = (pen, { summary, state, contexts }, leaders, depth, edge) => {
  const y = STATES_TOP + STATES_HEIGHT + 1 + depth * CONTEXT_HEIGHT;
  pen.font = SMALL_FONT;
  for (let from = 0, to = 1; from < leaders.length; from = to++) {
    const node = leaders[from][depth];
    while (to < leaders.length && leaders[to][depth] === node) to++;
    if (node === undefined) continue;
    const { names, label } = summary.contexts;
    const [name, width] = [visible(names[label[node]]), edge(to) - edge(from)];
    const chosen = state.context.length > 0 && leaders[from].some((at) => contexts[at]);
    pen.globalAlpha = state.context.length && !chosen ? 0.35 : 1;
    // Slivers in many colours would be only noise, and in a thinned summary mere chance.
    const sliver = width < 12 || (summary.sampled && to - from < 4);
    pen.fillStyle = sliver && !chosen ? ink("marker") : contextColour(name);
    pen.beginPath();
    pen.roundRect(edge(from), y, width - Number(!sliver), CONTEXT_HEIGHT - 1, sliver ? 0 : 2);
    pen.fill();
    pen.fillStyle = ink("frame-text");
    if (sliver || width < 26) continue;
    const text = pen.measureText(name).width > width - 8 ? name.replace(/^\w+=/, "") : name;
    pen.fillText(fit(pen, text, width - 8, true), edge(from) + 4, y + CONTEXT_HEIGHT / 2);
  }
};

/** @type {(selection: Selection, column: number[], title: string, tasksPerNs: number) => HTMLElement[]} */
const describe = (selection, column, title, tasksPerNs) => {
  const { cells, states } = selection.summary;
  /** @type {Map<number, number>[]} */
  const [byState, byStack] = [new Map(), new Map()];
  for (const at of column) {
    tally(byState, cells.state[at], cells.value[at]);
    tally(byStack, cells.stack[at], cells.value[at]);
  }
  const total = column.reduce((sum, at) => sum + cells.value[at], 0);
  const [stack, part] = ranked(byStack)[0];
  const context = cells.context[column.find((at) => cells.stack[at] === stack) ?? 0];
  const shares = ranked(byState).map(([state, value]) => {
    const { name } = states[state];
    return el("span", "state", swatch(name), `${name} ${percent(value / total)}`);
  });
  return [
    el("div", "title", title),
    facts([
      tasksPerNs > 0 && ["Pending", `${Number((total * tasksPerNs).toPrecision(2))} on average`],
      ["State", ...shares],
      context > 0 && ["Context", contextName(selection.summary, context)],
      byStack.size > 1 && ["Stack", `the commonest, with ${percent(part / total)}`],
    ]),
    stackList(framesOf(selection, stack), 10),
  ];
};

/** @type {(app: App, lanes: number[], name: string, ofTasks: boolean) => HTMLCanvasElement} */
export const laneTrack = (app, lanes, name, ofTasks) => {
  const { selection, summary } = app;
  const { grid } = summary;
  /** @type {number[][]} */
  let columns = [];
  let each = 1;
  const track = canvas({ class: "track", role: "img", "aria-label": name }, (pen, width) => {
    const x = scale(selection, width);
    each = Math.ceil(3 / x(selection.from + grid.step));
    columns = columnCells(selection, lanes, each, ofTasks);
    const edge = (/** @type {number} */ column) =>
      Math.max(0, Math.round(x(grid.start + (selection.first + column * each) * grid.step)));
    // Tasks are drawn against their greatest number. Time with no thread may be next to none.
    const total = (/** @type {number[]} */ column) =>
      column.reduce((sum, at) => sum + summary.cells.value[at], 0);
    const thread = isThreadless(summary.lanes[lanes[0]]) ? each * grid.step * 1e6 : 0;
    drawStates(pen, selection, columns, edge, ofTasks ? Math.max(...columns.map(total)) : thread);
    const leaders = columns.map((column) => leadingContext(summary, column));
    for (let depth = 0; depth < contextRows(summary, lanes); depth++) {
      drawContexts(pen, selection, leaders, depth, edge);
    }
  });
  const pointed = (/** @type {MouseEvent} */ event) => {
    const time = Math.floor(timeAt(selection, track, event));
    const column = columns[Math.floor((bucketAt(grid, time) - selection.first) / each)] ?? [];
    const { y } = pixelIn(track, event);
    const depth = Math.floor((y - STATES_TOP - STATES_HEIGHT - 1) / CONTEXT_HEIGHT);
    const context = summary.contexts.paths[leadingContext(summary, column)[depth]];
    return { time, column, context };
  };
  onHover(track, (event) => {
    const { time, column, context } = pointed(event);
    if (!column.length) return null;
    const hint = context ? `Click for only ${context}` : "Click for all threads at this instant";
    const title = `${name} at ${clock(time, grid.step)}`;
    return [
      ...describe(selection, column, title, ofTasks ? 1 / (each * grid.step * 1e6) : 0),
      el("p", "hint", hint),
    ];
  });
  track.addEventListener("click", (event) => {
    const { time, context } = pointed(event);
    if (context) app.set(toggle(app.state, "context", context));
    else app.set({ view: "threads", at: String(time), snapshot: "", pick: "", sort: "" });
  });
  return track;
};
