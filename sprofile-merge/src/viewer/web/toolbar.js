// The top of the page: what the logs are, the measures with their totals, and the filters' chips.

import { button, choice, el, emptyState, longName, segments } from "./dom.js";
import { amount, count, date, duration, period, sentence, splitName, zone } from "./format.js";
import { marksOf } from "./series.js";
import { FILTERS, NO_FILTERS, parseRange, toggle } from "./state.js";

/** @import { App } from "./main.js" */
/** @import { Needs, Selection } from "./selection.js" */
/** @import { Filter } from "./state.js" */
/** @import { Summary } from "./summary.js" */

/** @type {Record<string, string>} */
const MEANINGS = {
  cpu: "Time on a core",
  ready: "Time waiting for a core",
  wait: "Time blocked",
  wall: "CPU, ready and wait time together",
  alloc: "Bytes allocated",
  live: "Bytes still held at the end",
  awaiting: "Time for which tasks were pending, until they were woken",
  queued: "Time for which woken tasks waited for their executor",
};

/** @param {string} name */
export const measureTitle = (name) =>
  name === "cpu" ? "CPU" : name[0].toUpperCase() + name.slice(1);

/** @param {Summary} summary */
export function titleOf({ processes }) {
  const services = [...new Set(processes.map(({ service }) => service))];
  return services.length > 3 ? count(services.length, "service") : services.join(", ") || "No logs";
}

/**
 * The measures that there is a use for.
 * @param {App} app
 */
export const offered = ({ summary, whole, selection }) =>
  summary.measures.filter((it) => whole.offered.includes(it.name) || it === selection.measure);

/** @param {App} app */
export function header(app) {
  const { whole, selection, totals } = app;
  const hosts = new Set(whole.processes.map(({ host }) => host)).size;
  const about = [
    count(whole.processes.length, "process") + (hosts > 1 ? ` on ${hosts} hosts` : ""),
    `${date(whole.from)} ${zone(whole.from)}`,
    duration((whole.to - whole.from) * 1e6),
  ];
  /** @type {[string, ...HTMLElement[]][]} */
  const measures = offered(app).map(({ name, unit, states }) => {
    const value = states.reduce((sum, state) => sum + totals[state], 0);
    const total = el("data", { value }, (selection.isExact({}) ? "" : "≈ ") + amount(value, unit));
    return [name, el("span", { title: MEANINGS[name] }, measureTitle(name), total)];
  });
  const dark = document.documentElement.dataset.theme === "dark";
  const theme = { class: "icon theme", "aria-label": "Dark theme", "aria-pressed": dark };
  return el(
    "header",
    {},
    el("span", "brand", "sprofile"),
    el("h1", {}, titleOf(whole)),
    el("span", "about", whole.timeless ? "Folded stacks" : about.join(" · ")),
    segments("Measure", measures, selection.measure.name, (measure) => app.set({ measure })),
    button({ ...theme, "data-key": "theme" }, () => app.set({ theme: dark ? "light" : "dark" })),
  );
}

/** @type {(app: App, filter: Filter, value: string) => string} */
const chipText = ({ whole }, filter, value) => {
  if (filter === "process") return whole.processes.find(({ id }) => id === value)?.name ?? value;
  if (filter === "context") return value.replaceAll(" > ", " › ");
  const lane = filter === "thread" && whole.lanes.find(({ tid }) => String(tid) === value);
  if (lane) return `${lane.name} ${value}`;
  return ["site", "include", "exclude", "hide", "focus"].includes(filter)
    ? splitName(value)[1]
    : value;
};

/** @param {App} app */
function pills({ whole, summary, set }) {
  /** @type {(kind: string, text: string, process?: string[]) => HTMLElement} */
  const pill = (kind, text, process) => {
    const only = process && { ...NO_FILTERS, process: process.length <= 20 ? process : [] };
    const show = () => set({ ...only, view: "processes", sort: "" });
    return button({ class: `pill mark ${kind}`, "data-key": `pill ${text}` }, show, text);
  };
  const marks = whole.processes.flatMap((process) =>
    marksOf(process).map(({ kind }) => [kind, process.id]),
  );
  const marked = Object.entries({
    abrupt: "abrupt end",
    panic: "panic",
    loss: "loss",
    gap: "gap",
  }).map(([kind, noun]) => {
    const runs = marks.filter((mark) => mark[0] === kind).map((mark) => mark[1]);
    return runs.length > 0 && pill(kind, count(runs.length, noun), [...new Set(runs)]);
  });
  return [
    el("span", { class: "pill status", role: "status" }),
    ...marked,
    whole.notes.length > 0 && pill("note", count(whole.notes.length, "note")),
    summary.thinning && pill("note", "Detail thinned, totals exact"),
  ];
}

/** @param {App} app */
export function filterBar(app) {
  const { state, selection, summary, whole } = app;
  /** @type {(kind: string, text: string, title: string, remove: () => void) => HTMLElement} */
  const chip = (kind, text, title, remove) => {
    const names = { "aria-label": `Remove ${kind} ${text}`, "data-key": `chip ${kind} ${title}` };
    const parts = [el("b", {}, kind), longName(text)];
    return button({ class: "chip", title, ...names }, remove, ...parts);
  };
  const chips = FILTERS.flatMap((filter) =>
    state[filter].map((value) =>
      chip(filter, chipText(app, filter, value), value, () =>
        app.set(toggle(state, filter, value)),
      ),
    ),
  );
  if (state.request) {
    const text = `${summary.request?.name ?? ""} ${state.request.slice(0, 8)}`.trim();
    chips.push(chip("request", text, state.request, () => app.set({ request: "" })));
  }
  const range = parseRange(state.range);
  if (range) {
    const [from, to] = selection.from < selection.to ? [selection.from, selection.to] : range;
    const text = `${period(from, to, summary.grid.step)} (${duration((to - from) * 1e6)})`;
    chips.unshift(chip("time", text, "", () => app.set({ range: "" })));
  }
  const fixed = whole.filters.map((text) =>
    el("span", { class: "chip fixed", title: "Given on the command line" }, text),
  );
  const others = whole.processes.filter(({ id }) => !state.process.includes(id));
  const adder =
    state.process.length > 0 &&
    others.length > 0 &&
    choice("Add", [["", "a process"], ...others.map(({ id, name }) => [id, name])], "", (id) =>
      app.set(toggle(state, "process", id)),
    );
  const hint = whole.timeless
    ? "Right-click a frame to filter."
    : "Drag over a chart, click a lane's name or right-click a frame to filter.";
  return el(
    "div",
    { class: "filters", role: "group", "aria-label": "Filters" },
    fixed,
    chips.length ? chips : el("span", "hint", hint),
    adder,
    chips.length > 1 && button({ class: "link" }, () => app.set(NO_FILTERS), "Clear all"),
    !app.source.isLoading && requestNote(selection),
    el("span", "gap-filler"),
    pills(app),
  );
}

/**
 * Says so when the chosen request cannot filter a selection.
 * @type {(selection: Selection) => HTMLElement | false}
 */
const requestNote = ({ state, summary }) => {
  const title = `The page lacks its samples. Run sprofile-merge with --request ${state.request}.`;
  const note = el("span", { class: "pill", title }, "Not filtered by this request");
  return !!state.request && !summary.request && note;
};

/**
 * Says so when a view's figures rest on thinned detail.
 * @type {(app: App, needs: Needs) => HTMLElement | false}
 */
export const estimateNote = ({ selection }, needs) => {
  const { measure, first, last, summary } = selection;
  if (measure.name === "live" && last - first < summary.grid.buckets) {
    const title = "A report has the live heap at one moment. Choose it with --at, or use serve.";
    return el("span", { class: "pill", title }, "The time range does not apply to live bytes");
  }
  const title = `${selection.summary.thinning} With no filter, the split by function is exact too.`;
  return !selection.isExact(needs) && el("span", { class: "pill", title }, "≈ Split is estimated");
};

/**
 * What a view shows when the page has none of some things, which `advice` says how to record.
 * @type {(app: App, things: string, advice: string) => HTMLElement}
 */
export const noneInLogs = ({ whole: { filters, notes, processes } }, things, advice) => {
  if (!filters.length) return emptyState(`These logs have no ${things}`, advice);
  const why = processes.length ? "" : notes.map(sentence).join(" ");
  const title = `No ${things} pass ${filters.join(" ")}`;
  return emptyState(
    title,
    `${why} That was given on the command line; make the page again without it.`,
  );
};

/**
 * What a view shows when none of its measure is selected.
 * @type {(app: App, name?: string) => HTMLElement}
 */
export const nothingSelected = (app, name = app.selection.measure.name) => {
  const { state, whole, totals } = app;
  const { states = [], absent } = whole.measures.find((measure) => measure.name === name) ?? {};
  const others = offered(app).filter(
    (it) => it.name !== name && it.states.some((at) => totals[at] > 0),
  );
  const offers = (name === app.selection.measure.name ? others : []).map(({ name }) =>
    button({ class: "plain" }, () => app.set({ measure: name }), `Show ${measureTitle(name)}`),
  );
  const isFiltered = state.range || state.request || FILTERS.some((filter) => state[filter].length);
  const empty = absent
    ? emptyState(`These logs have no ${name} samples`, sentence(absent))
    : isFiltered && states.length
      ? emptyState(`No ${name} samples pass these filters`, "Remove a filter.", clearButton(app))
      : noneInLogs(app, `${name} samples`, "Record for longer or at a shorter interval.");
  empty.lastElementChild?.append(...offers);
  return empty;
};

/** @param {App} app */
export const clearButton = ({ set }) =>
  button({ class: "plain" }, () => set(NO_FILTERS), "Clear the filters");
