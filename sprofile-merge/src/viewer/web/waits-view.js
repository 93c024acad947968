// Why threads and tasks were not running: by kind of wait, and by the function that waited.

import { answer, command, question, unanswered } from "./ask.js";
import { ranked, tally } from "./calls.js";
import { button, el, functionName, longName, segments } from "./dom.js";
import { duration } from "./format.js";
import { framesOf } from "./lanes.js";
import { swatch } from "./palette.js";
import { stackList } from "./popups.js";
import { toggle } from "./state.js";
import { contextName } from "./summary.js";
import { figure, ranking, share, sortable, withDetails } from "./table.js";
import { estimateNote, nothingSelected } from "./toolbar.js";
import { wakerList } from "./wakers.js";

/** @import { App } from "./main.js" */
/** @import { StateInfo } from "./summary.js" */
/** @import { Waking } from "./wakers.js" */

/** @typedef {{ key: string, part: string, kind: string, name: string, value: number }} Row */

const PARTS = { waits: "Threads", idle: "Idle threads", tasks: "Tasks", resting: "Idle tasks" };
const isOfTasks = (/** @type {string | undefined} */ part) =>
  part === "tasks" || part === "resting";

/** @param {string} name */
export const stateBadge = (name) => el("span", "state", swatch(name), name);

/** @param {StateInfo} state */
const partOf = ({ measure, idle }) =>
  ({ wait: idle ? "idle" : "waits", awaiting: idle ? "resting" : "tasks", queued: "tasks" })[
    measure
  ];

/**
 * Threads' rows are the command's, if they are `told`.
 * @type {(app: App, told?: { wait_kind: string, function: string, idle: boolean, wait_ns: number }[]) => Row[]}
 */
const waitRows = ({ selection, summary }, told) => {
  /** @type {Map<string, Row>} */
  const rows = new Map();
  /** @type {(part: string, kind: string, name: string, value: number) => void} */
  const add = (part, kind, name, value) => {
    const key = `${part} ${kind} ${name}`;
    rows.set(key, { key, part, kind, name, value: value + (rows.get(key)?.value ?? 0) });
  };
  for (const row of told ?? [])
    add(row.idle ? "idle" : "waits", row.wait_kind, row.function, row.wait_ns);
  const parts = summary.states.map((state) =>
    told && state.measure === "wait" ? "" : partOf(state),
  );
  const sums = parts.map((part) => (part ? new Float64Array(summary.stacks.node.length) : null));
  selection.each({ stack: true }, (value, state, stack) => {
    if (sums[state]) sums[state][stack] += value;
  });
  sums.forEach((byStack, state) =>
    byStack?.forEach((value, stack) => {
      if (value) add(parts[state] ?? "", summary.states[state].name, selection.site(stack), value);
    }),
  );
  return [...rows.values()].sort((a, b) => b.value - a.value);
};

/** @type {(app: App, row: Row, isSplit: boolean, wakers: HTMLElement | false) => (HTMLElement | false)[]} */
const details = (app, row, isSplit, wakers) => {
  const { selection, summary } = app;
  const isTask = isOfTasks(row.part);
  const states = summary.states.map(
    (state) =>
      state.name === row.kind &&
      (isTask || isSplit ? partOf(state) === row.part : state.measure === "wait"),
  );
  /** @type {Map<number, number>[]} */
  const [byContext, byStack] = [new Map(), new Map()];
  selection.each({ stack: true, context: true }, (value, state, stack, context) => {
    if (!states[state] || selection.site(stack) !== row.name) return;
    tally(byContext, context, value);
    tally(byStack, stack, value);
  });
  const contexts = ranked(byContext).map(([node, value]) => ({
    name: longName(contextName(summary, node)),
    value,
    act: () => app.set(toggle(app.state, "context", summary.contexts.paths[node])),
  }));
  const measure = !isTask ? "wait" : row.kind === "queued" ? "queued" : "awaiting";
  const idle = isSplit ? [["idle", "resting"].includes(row.part) ? "yes" : "no"] : [];
  const show = () =>
    app.set({ view: "flame", measure, wait: [row.kind], site: [row.name], idle, zoom: [] });
  const [commonest] = ranked(byStack);
  return [
    el("h2", {}, row.name),
    el("div", "actions", button({ class: "plain" }, show, "Show in the flame graph")),
    wakers,
    ranking(summary.sampled ? "Estimated by context" : "By context", "ns", row.value, contexts),
    !!commonest && el("h3", {}, byStack.size > 1 ? "Commonest stack" : "Stack"),
    !!commonest && stackList(framesOf(selection, commonest[0])),
  ];
};

/** @param {App} app */
export function waitsView(app) {
  const { state, source } = app;
  const asked = question(app, "waits");
  const told = answer(app, asked);
  const all = waitRows(app, told?.rows);
  if (!all.length) return [nothingSelected(app, "wait")];
  const wanted = all.filter(({ key, name }) => [key, name].includes(state.pick));
  const usual = ["awaiting", "queued"].includes(app.selection.measure.name) ? "tasks" : "waits";
  const parts = Object.entries(PARTS).filter(([part]) => all.some((row) => row.part === part));
  const likely = [
    state.part,
    wanted.find((row) => row.part === usual)?.part,
    wanted[0]?.part,
    usual,
    "tasks",
  ];
  const part = likely.find((part) => parts.some(([known]) => known === part)) ?? parts[0][0];
  const total = (/** @type {string | undefined} */ part) =>
    all.reduce((sum, row) => sum + (row.part === part ? row.value : 0), 0);
  const rows = all.filter((row) => row.part === part);
  const picked = wanted.find((row) => row.part === part) ?? rows[0];
  const table = sortable(app, {
    title: "Waits",
    rows,
    sort: "Time",
    columns: [
      figure("Time", "ns", (row) => row.value),
      share("Share", total(part), (row) => row.value),
      { title: "Kind", kind: "word", value: (r) => r.kind, show: (r) => stateBadge(r.kind) },
      { title: "Function", kind: "main", value: (r) => r.name, show: (r) => functionName(r.name) },
    ],
    key: (row) => row.key,
    picked: (row) => row === picked,
    pick: (row) => app.set({ pick: row.key, part: row.part }),
  });

  /** @type {Waking[]} */
  const wakings = (told ?? source.stored.get("view=waits"))?.locks?.rows ?? [];
  const wakers = wakerList(
    app,
    told ? "Ended by" : "Ended by, over the whole report",
    wakings.filter(
      ({ waiter, task = false }) => waiter?.function === picked.name && task === isOfTasks(part),
    ),
  );
  const isTwin = (/** @type {Row} */ { part, kind, name }) =>
    isOfTasks(part) === isOfTasks(picked.part) && kind === picked.kind && name === picked.name;
  const isSplit = all.filter(isTwin).length > 1;
  const isJudgedApart = !told && asked.length > 1 && !source.isServed;
  const tools = el(
    "div",
    "tools",
    segments(
      "Waits of",
      parts.map(([part, title]) => [
        part,
        title,
        el("data", { value: total(part) }, duration(total(part))),
      ]),
      part,
      (part) => app.set({ part, pick: "" }),
    ),
    isJudgedApart && el("span", "hint", "Idleness is as judged over the whole report."),
    estimateNote(app, { stack: !told || isOfTasks(part) }),
    command(app, asked),
  );
  const pending = !told && source.isServed ? [unanswered(app, asked, "which waits were idle")] : [];
  return [tools, ...pending, withDetails(table, details(app, picked, isSplit, wakers))];
}
