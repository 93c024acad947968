// Each process's CPU, memory and ending, and all that limits the answers.

import { canvas, el } from "./dom.js";
import { clock, sentence } from "./format.js";
import { Selection } from "./selection.js";
import { drawProcess, marksOf, peak } from "./series.js";
import { toggle } from "./state.js";
import { figure, sortable, withDetails } from "./table.js";
import { measureTitle, nothingSelected } from "./toolbar.js";

/** @import { App } from "./main.js" */
/** @import { Process } from "./summary.js" */
/** @import { Column } from "./table.js" */
/** @typedef {{ process: Process, sums: Float64Array, resident: number }} Row */

const MARKS_SHOWN = 50;

/** @type {(app: App, processes: Process[]) => HTMLElement[]} */
const details = ({ whole, summary }, processes) => {
  const marks = processes.flatMap(marksOf).sort((a, b) => a.from - b.from);
  const events = marks
    .slice(0, MARKS_SHOWN)
    .map(({ kind, from, text }) =>
      el("p", `mark ${kind}`, el("time", {}, clock(from, 1000)), text),
    );
  if (marks.length > MARKS_SHOWN)
    events.push(el("p", "hint", `and ${marks.length - MARKS_SHOWN} more`));
  const notes = [
    ...(whole.gone ? [whole.gone] : []),
    ...whole.notes.map(sentence),
    ...(summary.thinning ? [summary.thinning] : []),
  ];
  return [
    el("h3", {}, "Events"),
    ...(marks.length ? events : [el("p", "hint", "No gap, loss, panic or abrupt end.")]),
    ...(notes.length ? [el("h3", {}, "Notes"), ...notes.map((note) => el("p", {}, note))] : []),
  ];
};

/** @param {App} app */
export function processesView(app) {
  const { state, summary } = app;
  // Those that are not chosen stay in the table, so that they can be added.
  const selection = new Selection(summary, { ...state, process: [] });
  const sums = summary.processes.map(() => new Float64Array(summary.states.length));
  selection.each({ lane: true }, (value, at, _, __, lane) => {
    sums[summary.lanes[lane].process][at] += value;
  });
  /** @type {Row[]} */
  const rows = summary.processes.flatMap((process, at) => {
    const { first, from, to } = process;
    if (!selection.processes[at] || to < selection.from || from >= selection.to) return [];
    const points = [selection.first, selection.last].map((bucket) => Math.max(0, bucket - first));
    return [{ process, sums: sums[at], resident: peak(process.resident.subarray(...points)) }];
  });
  if (!rows.length) return [withDetails(nothingSelected(app), details(app, []))];

  const shown = summary.measures.filter(
    ({ name }) => ["cpu", "ready", "wait"].includes(name) || name === selection.measure.name,
  );
  /** @type {Column<Row>[]} */
  const columns = [
    {
      title: "Process",
      kind: "main",
      value: ({ process }) => process.name,
      show: ({ process }) => [
        process.name,
        el("small", {}, process.tags.map((t) => t.join("=")).join(" ")),
      ],
    },
    {
      title: "CPU and memory over time",
      minor: true,
      value: ({ process }) => process.from,
      show: ({ process }) =>
        canvas({ class: "spark", "aria-hidden": true }, (pen, width, height) =>
          drawProcess(pen, process, summary.grid, selection, width, height),
        ),
    },
    ...shown.map(({ name, unit, states }) => ({
      ...figure(measureTitle(name), unit, (/** @type {Row} */ row) =>
        states.reduce((sum, at) => sum + row.sums[at], 0),
      ),
      minor: name !== selection.measure.name,
    })),
    figure("Memory", "bytes", (row) => row.resident),
    {
      title: "Ending",
      kind: "word",
      value: ({ process }) => process.ending,
      show: ({ process: { ending } }) =>
        el("span", ending === "abrupt" ? "mark abrupt" : "", ending),
    },
  ];
  const table = sortable(app, {
    title: "Processes",
    rows,
    columns,
    sort: measureTitle(selection.measure.name),
    key: ({ process }) => process.id,
    picked: ({ process }) => state.process.includes(process.id),
    pick: ({ process }) => app.set(toggle(state, "process", process.id)),
  });
  const chosen = rows
    .map(({ process }) => process)
    .filter(({ id }) => !state.process.length || state.process.includes(id));
  return [withDetails(table, details(app, chosen))];
}
