// Every thread and task at one instant, as `hang` has them.

import { answer, command, iso, notice, question, remarks, unanswered } from "./ask.js";
import { button, el, emptyState, functionName, longName } from "./dom.js";
import { clock, count, duration, nest, sentence } from "./format.js";
import { facts } from "./popups.js";
import { admitsProcess } from "./selection.js";
import { figure, sortable, withDetails } from "./table.js";
import { stateBadge } from "./waits-view.js";
import { namedStack, wakerList } from "./wakers.js";

/** @import { App } from "./main.js" */
/** @import { Waking } from "./wakers.js" */

/**
 * A thread, or some like tasks. `threads` are the names that select it. `blames` are the functions
 * that would name it in turn, were each hidden, and what it is called then.
 * @typedef {{ title: string, tasks?: number, threads: string[], state: string, detail?: string,
 *   lasted: number, contexts: string[], site: string, blames: [string, string][], stack: string[],
 *   request?: string, holders: Waking[] }} Told
 * @typedef {{ run: string, name: string, time: string, snapshot: string | null,
 *   diagnosis: string | null, rows: Told[] }} ProcessState
 * @typedef {Told & { key: string, process: ProcessState }} Row
 */

/** What the page can do to an answer itself. */
const UNDONE = { service: [], host: [], process: [], tag: [], thread: [], hide: [] };

/**
 * The instant that was chosen, if any, and the one that is shown: in a report, the nearest that it
 * has. Null stands for the end.
 * @param {App} app
 */
export function instants({ state, selection, source, whole }) {
  const given = Number(state.at);
  const chosen = state.at && given >= selection.from && given < selection.to ? given : null;
  if (source.isServed || state.snapshot) return { chosen, shown: chosen };
  const stored = whole.stored.flatMap(([asked]) => asked.filter(([option]) => option === "at"));
  const distance = (/** @type {number | null} */ time) =>
    Math.abs((time ?? whole.to) - (chosen ?? selection.to));
  const times = [null, ...stored.map(([, time]) => Date.parse(time))];
  return {
    chosen,
    shown: times.reduce((best, time) => (distance(time) < distance(best) ? time : best)),
  };
}

/** @type {(app: App, process: ProcessState) => Row[]} */
const rowsOf = ({ state: { thread, hide }, source }, process) =>
  process.rows
    .filter(
      (row) =>
        source.isServed || !thread.length || row.threads.some((name) => thread.includes(name)),
    )
    .map((row) => {
      const next = row.blames.findIndex(([name]) => !hide.includes(name));
      const site = next && hide.length ? (row.blames[next]?.[1] ?? "[hidden]") : row.site;
      const key = [
        process.run,
        row.title.replace(/^[\d,]+/, ""),
        row.tasks && [site, row.contexts],
      ].join(" ");
      return { ...row, site, key, process };
    });

/** @type {(app: App, row: Row) => (HTMLElement | false)[]} */
const details = (
  app,
  { title, tasks, process, state, detail, lasted, contexts, request, holders, stack, site },
) => [
  el("h2", {}, title, el("div", "hint", process.name)),
  facts([
    ["State", stateBadge(state), !!detail && el("span", "hint", detail)],
    lasted > 0 && [
      "For",
      `${duration(lasted)} at least${tasks && tasks > 1 ? ", for the oldest" : ""}`,
    ],
    contexts.length > 0 && ["Context", nest(contexts)],
    !!request && [
      "Request",
      button(
        { class: "link" },
        () => app.set({ view: "requests", request, pick: "" }),
        request.slice(0, 12),
      ),
    ],
    ["Seen", clock(Date.parse(process.time), 1)],
    !!process.snapshot && ["Snapshot", process.snapshot],
  ]),
  wakerList(
    app,
    "Held up by",
    holders.map((lock) => ({ ...lock, ongoing: true })),
  ),
  el("h3", {}, "Stack"),
  namedStack(app, stack, site),
];

/** @param {App} app */
export function threadsView(app) {
  const { state, selection, source, whole } = app;
  const { chosen, shown } = instants(app);
  const own = (/** @type {number | null} */ time) => [
    ...(time === null ? [] : [["at", iso(time)]]),
    ...(state.snapshot ? [["snapshot", ""]] : []),
  ];
  const range = chosen === null ? state.range : "";
  const asked = question(app, "hang", own(chosen), { range });
  const isExact =
    source.isServed || !!answer(app, question(app, "hang", own(chosen), { ...UNDONE, range }));
  const told = source.isServed
    ? answer(app, asked)
    : source.answer([["view", "hang"], ...own(shown)]);

  const admitted = whole.processes.filter((process) => admitsProcess(state, process));
  const runs = new Set(admitted.map(({ id }) => id));
  /** @type {ProcessState[]} */
  const processes = (told?.processes ?? []).filter((/** @type {ProcessState} */ { run }) =>
    runs.has(run),
  );
  const rows = processes.flatMap((process) => rowsOf(app, process));

  const steps = { min: selection.from, max: selection.to - 1, value: chosen ?? selection.to - 1 };
  const slider = el("input", {
    type: "range",
    ...steps,
    "aria-label": "Instant",
    "data-key": "instant",
  });
  slider.step = String(app.summary.grid.step);
  slider.addEventListener("change", () => app.set({ at: slider.value, snapshot: "" }));
  const last = state.snapshot ? "in each process's last snapshot" : "as each process was last seen";
  const when = shown === null ? last : `at ${clock(shown, 1)}`;
  const tasks = rows.reduce((sum, { tasks = 0 }) => sum + tasks, 0);
  const seen =
    count(rows.filter((row) => !row.tasks).length, "thread") +
    (tasks ? ` and ${count(tasks, "task")}` : "");
  const toEnd = () => app.set({ at: "", snapshot: "" });
  const tools = el(
    "div",
    "tools",
    el("b", {}, told ? `${seen} ${when}` : "Threads"),
    slider,
    (chosen !== null || state.snapshot) && button({ class: "link" }, toEnd, "Go to the end"),
    !!told && isExact && command(app, asked),
  );
  const instead = told
    ? `It shows the nearest that it has, ${when}, filtered by process and thread only.`
    : "";
  const notices = [
    ...(told && isExact ? [] : [unanswered(app, asked, "the threads' states", instead)]),
    ...processes
      .filter(({ diagnosis }) => diagnosis && !state.thread.length)
      .slice(0, 3)
      .map(({ name, diagnosis }) =>
        notice(el("b", "mark abrupt", name), sentence(diagnosis ?? "")),
      ),
  ];
  if (!told) return [tools, ...notices];
  if (!rows.length) {
    const advice =
      remarks(told) || "Click a lane where it has colour, move the slider, or remove a filter.";
    return [tools, ...notices, emptyState("No thread was seen then", advice)];
  }
  const picked =
    rows.find(({ key }) => key === state.pick) ??
    rows.find(({ site }) => site === state.pick) ??
    rows[0];
  const table = sortable(app, {
    title: "Threads",
    rows,
    columns: [
      { title: tasks ? "Thread or task" : "Thread", kind: "main", value: (row) => row.title },
      { title: "Process", minor: true, value: (row) => row.process.name },
      { title: "State", kind: "word", value: (r) => r.state, show: (r) => stateBadge(r.state) },
      figure("For", "ns", (row) => row.lasted),
      { title: "Function", value: (row) => row.site, show: (row) => functionName(row.site) },
      {
        title: "Context",
        value: (row) => nest(row.contexts),
        show: (row) => longName(nest(row.contexts)),
      },
    ],
    key: (row) => row.key,
    picked: (row) => row === picked,
    pick: (row) => app.set({ pick: row.key }),
  });
  return [tools, ...notices, withDetails(table, details(app, picked))];
}
