// A chart for each route, and a lane for each thread or pool and for each process's tasks. Only the rows in sight
// exist, so a fleet costs no more than a laptop's worth.

import { button, canvas, el, longName } from "./dom.js";
import { isThreadless, laneHeight, laneTrack, timeStates } from "./lanes.js";
import { onRangeKeys, selectRange } from "./overview.js";
import { swatch } from "./palette.js";
import { onHover } from "./popups.js";
import { chartedRoutes, routeTrack } from "./routes.js";
import { Selection } from "./selection.js";
import { describeUsage, drawProcess, marksOf, usageOf } from "./series.js";
import { toggle } from "./state.js";
import { instants } from "./threads-view.js";
import { drawAxis, onDrag, scale, timeAt } from "./time-axis.js";

/** @import { App } from "./main.js" */
/** @import { Filter } from "./state.js" */
/** @import { NameRow, Process } from "./summary.js" */
/** @typedef {{ height: number, kind: string, make: () => HTMLElement[] }} Row */

/** The height that the user chose, in pixels. */
let chosenHeight = NaN;

/**
 * A thread's button also selects its process, since other processes have like names.
 * @type {(app: App, filter: Filter, value: string, text: string, note?: string, run?: string) => HTMLElement}
 */
const filterButton = ({ state, whole, set }, filter, value, text, note, run) => {
  const isPressed = state[filter].includes(value);
  const within = run && !isPressed && !state.process.length && whole.processes.length > 1;
  return button(
    {
      "aria-pressed": isPressed,
      "data-key": `${filter} ${value} ${run}`,
      title: `Only ${filter} ${text}`,
    },
    () => set({ ...toggle(state, filter, value), ...(within && { process: [run] }) }),
    longName(text, filter !== "route"),
    note && el("small", {}, note),
  );
};

/** @type {(app: App, route: NameRow) => Row} */
const routeRow = (app, route) => ({
  height: 42,
  kind: "route",
  make() {
    const { request_name: name, service } = route;
    const keys = ["rate", "p50", "p99"].map((key) => el("i", key, key));
    const about = el("small", {}, keys, service);
    return [
      el("div", "gutter", filterButton(app, "route", name, name), about),
      routeTrack(app, route),
    ];
  },
});

/** @type {(app: App, lanes: number[]) => Row} */
const tasksRow = (app, lanes) => ({
  height: laneHeight(app.summary, lanes),
  kind: "lane",
  make() {
    const names = { title: "Show where tasks wait", "data-key": `tasks ${lanes[0]}` };
    const show = () => app.set({ view: "waits", part: "tasks", pick: "" });
    const name = button(names, show, el("span", {}, "tasks"), el("small", {}, "pending"));
    return [el("div", "gutter", name), laneTrack(app, lanes, "tasks", true)];
  },
});

/** @type {(app: App, process: Process) => Row} */
const processRow = (app, process) => ({
  height: 22,
  kind: "process",
  make() {
    const { selection } = app;
    const { grid } = app.summary;
    const label = { role: "img", "aria-label": `CPU and memory of ${process.name}` };
    const track = canvas({ class: "track", ...label }, (pen, width, height) =>
      drawProcess(pen, process, grid, selection, width, height),
    );
    onHover(track, (event) => {
      const near = ((selection.to - selection.from) * 8) / track.clientWidth;
      const [usage, time] = [usageOf(grid, [process]), timeAt(selection, track, event)];
      if (time < process.from || time > process.to + near) return null;
      const title = el("div", "title", process.name);
      return [title, ...describeUsage(usage, marksOf(process), grid, time, near)];
    });
    const name = process.name.replace(`@${process.host}`, "");
    return [el("div", "gutter", filterButton(app, "process", process.id, name)), track];
  },
});

/**
 * The rows of one pool: a folded lane, and its threads if it is open.
 * @type {(app: App, numbers: number[]) => Row[]}
 */
const poolRows = (app, numbers) => {
  const { summary, state } = app;
  const first = summary.lanes[numbers[0]];
  const { id: run } = summary.processes[first.process];
  const pool = `${run}/${first.pool}`;
  /** @type {(lanes: number[], kind: string) => Row} */
  const row = (lanes, kind) => ({
    height: laneHeight(summary, lanes),
    kind,
    make() {
      const lane = summary.lanes[lanes[0]];
      const threads = lanes.reduce((sum, at) => sum + summary.lanes[at].threads, 0);
      const [key, name] =
        lanes.length > 1 ? [lane.pool, lane.pool] : [String(lane.tid || lane.name), lane.name];
      const note = threads > 1 ? `× ${threads}` : lane.tid ? String(lane.tid) : "";
      const names = { "aria-label": `Threads of ${name}`, "data-key": `open ${pool}` };
      const unfold = { class: "unfold", "aria-expanded": state.open.includes(pool), ...names };
      const controls = [
        lanes.length > 1 && button(unfold, () => app.set(toggle(state, "open", pool))),
        filterButton(app, "thread", key, name, note, run),
      ];
      return [el("div", "gutter", controls), laneTrack(app, lanes, name, false)];
    },
  });
  const members = numbers.length > 1 && state.open.includes(pool) ? numbers : [];
  return [row(numbers, "lane"), ...members.map((lane) => row([lane], "lane member"))];
};

/** @param {App} app */
function rowsOf(app) {
  const { summary, selection } = app;
  const { cells } = summary;
  /** @type {Map<string, number[]>[]} */
  const pools = summary.processes.map(() => new Map());
  /** @type {number[][]} */
  const tasks = summary.processes.map(() => []);
  const [ofThreads, ofTasks] = [false, true].map((ofTasks) => timeStates(summary, ofTasks));
  summary.lanes.forEach((lane, at) => {
    const { from, to } = summary.processes[lane.process];
    const total = (/** @type {boolean[]} */ states) =>
      cells.value
        .subarray(lane.start, lane.end)
        .reduce(
          (sum, value, cell) => (states[cells.state[lane.start + cell]] ? sum + value : sum),
          0,
        );
    if (lane.start === lane.end) return;
    if (!lane.tid && ofTasks.includes(true) && total(ofTasks)) tasks[lane.process].push(at);
    // A lane with no thread is left out while it would be too faint to see.
    if (isThreadless(lane) && total(ofThreads) < 0.05 * (to - from) * 1e6) return;
    if (cells.bucket[lane.start] >= selection.last) return;
    if (cells.bucket[lane.end - 1] < selection.first) return;
    const members = pools[lane.process].get(lane.pool) ?? [];
    pools[lane.process].set(lane.pool, members);
    members.push(at);
  });
  const places = new Set(app.whole.processes.map(({ service, host }) => `${service}\n${host}`));
  const rows = chartedRoutes(app).map((route) => routeRow(app, route));
  let place = "";
  summary.processes.forEach((process, at) => {
    const { service, host, from, to } = process;
    if (!selection.processes[at] || to < selection.from || from >= selection.to) return;
    if (summary.request?.steps.every(({ run }) => run !== process.id) && !pools[at].size) return;
    if (places.size > 1 && place !== `${service}\n${host}`) {
      const make = () => [
        filterButton(app, "service", service, service),
        el("span", "hint", "on"),
        filterButton(app, "host", host, host),
      ];
      rows.push({ height: 22, kind: "place", make });
    }
    place = `${service}\n${host}`;
    rows.push(processRow(app, process));
    if (tasks[at].length) rows.push(tasksRow(app, tasks[at]));
    for (const lanes of pools[at].values()) rows.push(...poolRows(app, lanes));
  });
  return rows;
}

/** @type {(rows: Row[], height: number) => HTMLElement} */
const virtualList = (rows, height) => {
  const content = el("div", "rows");
  content.style.height = `${height}px`;
  const list = el("div", { class: "scroll", "data-key": "lanes", tabindex: -1 }, content);
  /** @type {Map<Row, HTMLElement>} */
  const made = new Map();
  const update = () => {
    // Rows just out of sight are there for Tab to reach.
    const [from, to] = [list.scrollTop - 60, list.scrollTop + list.clientHeight + 60];
    /** @type {HTMLElement | null} */
    let above = null;
    let top = 0;
    for (const row of rows) {
      let element = made.get(row);
      if (top + row.height < from || top > to) {
        element?.remove();
        made.delete(row);
      } else {
        if (!element) {
          made.set(row, (element = el("div", `row ${row.kind}`, row.make())));
          Object.assign(element.style, { top: `${top}px`, height: `${row.height}px` });
          content.insertBefore(element, above ? above.nextSibling : content.firstChild);
        }
        above = element;
      }
      top += row.height;
    }
  };
  list.addEventListener("scroll", update);
  return list;
};

/** @param {HTMLElement} list */
function splitter(list) {
  const names = { "aria-label": "Height of the timeline", "data-key": "splitter" };
  const handle = el("div", { class: "splitter", role: "separator", tabindex: 0, ...names });
  const resize = (/** @type {number} */ height) => {
    chosenHeight = Math.max(0, Math.min(innerHeight - 340, height));
    Object.assign(list.style, { height: `${chosenHeight}px`, maxHeight: "none" });
    handle.setAttribute("aria-valuenow", String(Math.round((100 * chosenHeight) / innerHeight)));
    list.dispatchEvent(new Event("scroll"));
  };
  if (chosenHeight >= 0) resize(chosenHeight);
  handle.addEventListener("pointerdown", (event) => handle.setPointerCapture(event.pointerId));
  handle.addEventListener("pointermove", ({ pointerId, clientY }) => {
    if (handle.hasPointerCapture(pointerId)) resize(clientY - list.getBoundingClientRect().top);
  });
  handle.addEventListener("keydown", ({ key }) => {
    if (key === "ArrowUp") resize(list.clientHeight - 40);
    if (key === "ArrowDown") resize(list.clientHeight + 40);
  });
  return handle;
}

/**
 * The states that are seen, each a filter.
 * @param {App} app
 */
export function legend(app) {
  const { summary, state } = app;
  const totals = state.wait.length
    ? new Selection(summary, { ...state, wait: [] }).totals()
    : app.totals;
  const [ofThreads, ofTasks] = [false, true].map((ofTasks) => timeStates(summary, ofTasks));
  const seen = summary.states.filter((_, at) => (ofThreads[at] || ofTasks[at]) && totals[at] > 0);
  const items = [...new Set([...seen.map(({ name }) => name), ...state.wait])].map((name) => {
    const attributes = { "aria-pressed": state.wait.includes(name), "data-key": `wait ${name}` };
    return button(attributes, () => app.set(toggle(state, "wait", name)), swatch(name), name);
  });
  return el("div", { class: "legend", role: "group", "aria-label": "States" }, items);
}

/** @param {App} app */
export function timeline(app) {
  const { selection, summary, state } = app;
  const rows = rowsOf(app);
  const list = virtualList(
    rows,
    rows.reduce((sum, row) => sum + row.height, 0),
  );
  if (!rows.length) list.append(el("p", "hint none", "No process passes these filters then."));
  const axis = canvas({ class: "track", "aria-hidden": true }, (pen, width, height) =>
    drawAxis(pen, selection, width, height),
  );
  const element = el(
    "section",
    { class: "timeline", "aria-label": "Timeline" },
    // With no range, the overview's axis serves both.
    state.range && el("div", "axis", el("div", "gutter hint", "Selected range"), axis),
    list,
  );
  const instant = state.view === "threads" ? scale(selection, 1)(instants(app).shown ?? NaN) : NaN;
  if (instant >= 0 && instant <= 1) {
    const line = el("div", "instant");
    line.style.setProperty("--at", String(instant));
    list.firstElementChild?.after(line);
    line.style.height = `${list.querySelector("div")?.style.height}`;
  }
  onDrag(element, selection, summary.grid, (range, { dataset: { route } }) =>
    selectRange(app, range, route ? { route: [route], view: "requests", part: "", pick: "" } : {}),
  );
  onRangeKeys(app, element);
  return [element, splitter(list)];
}
