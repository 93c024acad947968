// A lane for each thread or pool, under its service, host and process. Only the rows in sight
// exist, so a fleet costs no more than a laptop's worth.

import { button, canvas, el } from "./dom.js";
import { isThreadless, laneHeight, laneTrack, wallStates } from "./lanes.js";
import { onRangeKeys, selectRange } from "./overview.js";
import { swatch } from "./palette.js";
import { onHover } from "./popups.js";
import { Selection, threadKeys } from "./selection.js";
import { describeUsage, drawProcess, marksOf, usageOf } from "./series.js";
import { toggle } from "./state.js";
import { drawAxis, onDrag, scale, timeAt } from "./time-axis.js";

/** @import { App } from "./main.js" */
/** @import { Filter } from "./state.js" */
/** @import { Process } from "./summary.js" */
/** @typedef {{ height: number, kind: string, make: () => HTMLElement[] }} Row */

/** The height that the user chose, in pixels. */
let chosenHeight = NaN;

/** @type {(app: App, filter: Filter, value: string, text: string, note?: string) => HTMLElement} */
const filterButton = (app, filter, value, text, note) =>
  button(
    {
      "aria-pressed": app.state[filter].includes(value),
      "data-key": `${filter} ${value}`,
      title: `Only ${filter} ${text}`,
    },
    () => app.set(toggle(app.state, filter, value)),
    el("span", {}, text),
    note && el("small", {}, note),
  );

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
  /** @type {(lanes: number[], kind: string) => Row} */
  const row = (lanes, kind) => ({
    height: laneHeight(summary, lanes),
    kind,
    make() {
      const lane = summary.lanes[lanes[0]];
      const [pool, own] = threadKeys(summary, lane);
      const threads = lanes.reduce((sum, at) => sum + summary.lanes[at].threads, 0);
      const [key, name] = lanes.length > 1 ? [pool, lane.pool] : [own, lane.name];
      const note = threads > 1 ? `× ${threads}` : lane.tid ? String(lane.tid) : "";
      const names = { "aria-label": `Threads of ${name}`, "data-key": `open ${pool}` };
      const unfold = { class: "unfold", "aria-expanded": state.open.includes(pool), ...names };
      const controls = [
        lanes.length > 1 && button(unfold, () => app.set(toggle(state, "open", pool))),
        filterButton(app, "thread", key, name, note),
      ];
      return [el("div", "gutter", controls), laneTrack(app, lanes, name)];
    },
  });
  const [pool] = threadKeys(summary, summary.lanes[numbers[0]]);
  const members = numbers.length > 1 && state.open.includes(pool) ? numbers : [];
  return [row(numbers, "lane"), ...members.map((lane) => row([lane], "lane member"))];
};

/** @param {App} app */
function rowsOf(app) {
  const { summary, selection } = app;
  const { cells } = summary;
  /** @type {Map<string, number[]>[]} */
  const pools = summary.processes.map(() => new Map());
  summary.lanes.forEach((lane, at) => {
    // A lane with no thread is left out while it would be too faint to see.
    const { from, to } = summary.processes[lane.process];
    const total = () => cells.value.subarray(lane.start, lane.end).reduce((a, b) => a + b, 0);
    if (lane.start === lane.end) return;
    if (isThreadless(lane) && total() < 0.05 * (to - from) * 1e6) return;
    if (cells.bucket[lane.start] >= selection.last) return;
    if (cells.bucket[lane.end - 1] < selection.first) return;
    const members = pools[lane.process].get(lane.pool) ?? [];
    pools[lane.process].set(lane.pool, members);
    members.push(at);
  });
  const places = new Set(app.whole.processes.map(({ service, host }) => `${service}\n${host}`));
  /** @type {Row[]} */
  const rows = [];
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
  const totals = state.state.length
    ? new Selection(summary, { ...state, state: [] }).totals()
    : app.totals;
  const wall = wallStates(summary);
  const items = summary.states.map(({ name }, at) => {
    const pressed = state.state.includes(name);
    const attributes = { "aria-pressed": pressed, "data-key": `state ${name}` };
    const act = () => app.set(toggle(state, "state", name));
    return (pressed || (wall[at] && totals[at] > 0)) && button(attributes, act, swatch(name), name);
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
  const instant = scale(selection, 1)(Number(state.at));
  if (state.view === "threads" && instant >= 0 && instant <= 1) {
    const line = el("div", "instant");
    line.style.setProperty("--at", String(instant));
    list.firstElementChild?.after(line);
    line.style.height = `${list.querySelector("div")?.style.height}`;
  }
  onDrag(element, selection, summary.grid, (range) => selectRange(app, range));
  onRangeKeys(app, element);
  return [element, splitter(list)];
}
