// Every thread at one instant.

import { button, el, emptyState, functionName } from "./dom.js";
import { clock, count, duration } from "./format.js";
import { framesOf, isThreadless, wallStates } from "./lanes.js";
import { facts, stackList } from "./popups.js";
import { threadKeys } from "./selection.js";
import { blame, bucketAt, contextName } from "./summary.js";
import { figure, sortable, withDetails } from "./table.js";
import { stateBadge } from "./waits-view.js";

/** @import { App } from "./main.js" */
/** @import { Lane, Summary } from "./summary.js" */

/**
 * The cell that has most of a lane's time in a bucket, or else in the nearest that a sample of
 * that time could be in; and for how many buckets the lane had done nothing else.
 * @type {(summary: Summary, lane: Lane, bucket: number, wall: boolean[]) => number[] | null}
 */
const sighting = ({ cells, grid, processes }, lane, bucket, wall) => {
  const reach = Math.round((2 * processes[lane.process].interval) / grid.step);
  /** @type {Map<number, number>} */
  const leaders = new Map();
  const mixed = new Set();
  for (let at = lane.start; at < lane.end && cells.bucket[at] <= bucket + reach; at++) {
    const leader = leaders.get(cells.bucket[at]);
    const leads = leader === undefined || cells.value[at] > cells.value[leader];
    if (!wall[cells.state[at]]) continue;
    if (leader !== undefined && cells.stack[leader] !== cells.stack[at])
      mixed.add(cells.bucket[at]);
    if (leads) leaders.set(cells.bucket[at], at);
  }
  let near = 0;
  while (near < reach && !leaders.has(bucket + near) && !leaders.has(bucket - near)) near++;
  const cell = leaders.get(bucket + near) ?? leaders.get(bucket - near);
  if (cell === undefined) return null;
  const same = (/** @type {number | undefined} */ other) =>
    other !== undefined &&
    !mixed.has(cells.bucket[other]) &&
    [cells.state, cells.stack, cells.context].every((column) => column[other] === column[cell]);
  let length = 0;
  while (same(leaders.get(cells.bucket[cell] - length - 1))) length++;
  return [cell, length];
};

/** @type {(app: App, instant: number | null) => ReturnType<typeof describe>[]} */
const threadRows = ({ summary, selection }, instant) => {
  const { cells, grid, request } = summary;
  const wall = wallStates(summary);
  return summary.lanes.flatMap((lane, at) => {
    if (lane.start === lane.end) return [];
    const { from, to } = summary.processes[lane.process];
    // A request leaves a thread long before its process ends.
    const left = request ? grid.start + (cells.bucket[lane.end - 1] + 1) * grid.step : to;
    const time = instant ?? Math.min(left, to, selection.to) - 1;
    const present = from <= time && time <= to && (instant !== null || time >= selection.from);
    if (!selection.lanes[at] || isThreadless(lane) || !present) return [];
    const seen = sighting(summary, lane, bucketAt(grid, time), wall);
    return seen && selection.admits(seen[0]) ? [describe(summary, lane, seen[0], seen[1])] : [];
  });
};

/**
 * @param {Summary} summary
 * @param {Lane} lane
 * @param {number} cell
 * @param {number} buckets
 */
function describe(summary, lane, cell, buckets) {
  const { cells } = summary;
  return {
    key: `${threadKeys(summary, lane)[1]} ${lane.name}`,
    thread: lane.threads > 1 ? `${lane.name} × ${lane.threads}` : `${lane.name} ${lane.tid}`,
    process: summary.processes[lane.process].name,
    state: summary.states[cells.state[cell]].name,
    lasted: buckets * summary.grid.step * 1e6,
    context: contextName(summary, cells.context[cell]),
    stack: cells.stack[cell],
    name: summary.stacks.names[blame(summary, cells.stack[cell])],
  };
}

/** @param {App} app */
export function threadsView(app) {
  const { state, selection, summary } = app;
  const { step } = summary.grid;
  const given = Number(state.at);
  const instant = state.at && given >= selection.from && given < selection.to ? given : null;
  const rows = threadRows(app, instant);

  const steps = { min: selection.from, max: selection.to - 1, step };
  const names = { "aria-label": "Instant", "data-key": "instant" };
  const slider = el("input", { type: "range", ...steps, value: instant ?? steps.max, ...names });
  slider.addEventListener("change", () => app.set({ at: slider.value }));
  const last = summary.request ? "as last seen in this request" : "as each process was last seen";
  const when = instant === null ? last : `at ${clock(instant, step)}`;
  const tools = el(
    "div",
    "tools",
    el("b", {}, `${count(rows.length, summary.thinning ? "lane" : "thread")} ${when}`),
    slider,
    instant !== null && button({ class: "link" }, () => app.set({ at: "" }), "Go to the end"),
    el("span", "gap-filler"),
    el("span", "hint", `Each shows what took most of that ${duration(step * 1e6)}`),
  );
  if (!rows.length) {
    const advice = "Click a lane where it has colour, move the slider, or remove a filter.";
    return [tools, emptyState("No thread was seen then", advice)];
  }
  const longest = rows.reduce((best, row) => (row.lasted > best.lasted ? row : best));
  const picked = rows.find(({ key }) => key === state.pick) ?? longest;
  const table = sortable(app, {
    title: "Threads",
    rows,
    sort: "For",
    columns: [
      { title: "Thread", kind: "main", value: (row) => row.thread },
      { title: "Process", value: (row) => row.process },
      { title: "State", kind: "word", value: (r) => r.state, show: (r) => stateBadge(r.state) },
      figure("For", "ns", (row) => row.lasted),
      { title: "Function", value: (row) => row.name, show: (row) => functionName(row.name) },
      { title: "Context", value: (row) => row.context },
    ],
    key: (row) => row.key,
    picked: (row) => row === picked,
    pick: (row) => app.set({ pick: row.key }),
  });
  const details = [
    el("h2", {}, `${picked.thread} in ${picked.process}`),
    facts([["State", stateBadge(picked.state)], !!picked.context && ["Context", picked.context]]),
    el("h3", {}, "Stack"),
    stackList(framesOf(selection, picked.stack)),
  ];
  return [tools, withDetails(table, details)];
}
