// The top of the page: what the logs are, the measures with their totals, and the filters' chips.

import { button, el, emptyState } from "./dom.js";
import { amount, count, date, duration, period, splitName, zone } from "./format.js";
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
};

/** @param {string} name */
export const measureTitle = (name) =>
  name === "cpu" ? "CPU" : name[0].toUpperCase() + name.slice(1);

/** @param {Summary} summary */
export function titleOf({ processes }) {
  const services = [...new Set(processes.map(({ service }) => service))];
  return services.length > 3 ? count(services.length, "service") : services.join(", ") || "No logs";
}

/** @param {App} app */
export function header(app) {
  const { whole, selection, totals } = app;
  const hosts = new Set(whole.processes.map(({ host }) => host)).size;
  const about = [
    count(whole.processes.length, "process") + (hosts > 1 ? ` on ${hosts} hosts` : ""),
    `${date(whole.from)} ${zone(whole.from)}`,
    duration((whole.to - whole.from) * 1e6),
  ];
  const measures = app.summary.measures.map(({ name, unit, states }) => {
    const value = states.reduce((sum, state) => sum + totals[state], 0);
    const pressed = { "aria-pressed": name === selection.measure.name };
    return button(
      { ...pressed, title: MEANINGS[name], "data-key": `measure ${name}` },
      () => app.set({ measure: name }),
      measureTitle(name),
      el("data", { value }, (selection.isExact({}) ? "" : "≈ ") + amount(value, unit)),
    );
  });
  const dark = document.documentElement.dataset.theme === "dark";
  const theme = { class: "icon theme", "aria-label": "Dark theme", "aria-pressed": dark };
  return el(
    "header",
    {},
    el("span", "brand", "sprofile"),
    el("h1", {}, titleOf(whole)),
    el("span", "about", whole.timeless ? "Folded stacks" : about.join(" · ")),
    el("div", { class: "segments", role: "group", "aria-label": "Measure" }, measures),
    button({ ...theme, "data-key": "theme" }, () => app.set({ theme: dark ? "light" : "dark" })),
  );
}

/** @type {(app: App, filter: Filter, value: string) => string} */
const chipText = ({ whole }, filter, value) => {
  const process = whole.processes.find(({ id }) => value.startsWith(id));
  if (filter === "process") return process?.name ?? value;
  if (filter === "thread" && process) {
    const thread = value.slice(process.id.length + 1).replace(/\/(\d+)$/, " #$1");
    return `${thread} in ${process.name}`;
  }
  return ["include", "exclude", "hide", "focus"].includes(filter) ? splitName(value)[1] : value;
};

/** @param {App} app */
function pills({ whole, summary, status, set }) {
  const marks = whole.processes.flatMap(marksOf);
  const some = (/** @type {string} */ kind) => marks.filter((mark) => mark.kind === kind).length;
  /** @type {(kind: string, n: number, noun: string) => HTMLElement | false} */
  const pill = (kind, n, noun) =>
    n > 0 &&
    button(
      { class: `pill mark ${kind}`, "data-key": `pill ${kind}` },
      () => set({ view: "processes", sort: "" }),
      count(n, noun),
    );
  const thinned = { class: "pill", title: summary.thinning ?? "", "data-key": "thinned" };
  return [
    status && el("span", { class: "pill status", role: "status" }, status),
    pill("abrupt", some("abrupt"), "abrupt end"),
    pill("panic", some("panic"), "panic"),
    pill("loss", some("loss"), "loss"),
    pill("gap", some("gap"), "gap"),
    pill("note", whole.notes.length, "note"),
    summary.thinning &&
      button(thinned, () => set({ view: "processes" }), "Detail thinned, totals exact"),
  ];
}

/** @param {App} app */
export function filterBar(app) {
  const { state, selection, summary, whole } = app;
  /** @type {(kind: string, text: string, title: string, remove: () => void) => HTMLElement} */
  const chip = (kind, text, title, remove) => {
    const names = { "aria-label": `Remove ${kind} ${text}`, "data-key": `chip ${kind} ${title}` };
    const parts = [el("b", {}, kind), el("span", {}, text)];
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
  if (parseRange(state.range)) {
    const { from, to } = selection;
    const text = `${period(from, to, summary.grid.step)} (${duration((to - from) * 1e6)})`;
    chips.unshift(chip("time", text, "", () => app.set({ range: "" })));
  }
  const fixed = whole.filters.map((text) =>
    el("span", { class: "chip fixed", title: "Given on the command line" }, text),
  );
  const hint = whole.timeless
    ? "Right-click a frame to filter."
    : "Drag over a chart, click a lane's name or right-click a frame to filter.";
  return el(
    "div",
    { class: "filters", role: "group", "aria-label": "Filters" },
    fixed,
    chips.length ? chips : el("span", "hint", hint),
    chips.length > 1 && button({ class: "link" }, () => app.set(NO_FILTERS), "Clear all"),
    requestNote(selection),
    el("span", "gap-filler"),
    pills(app),
  );
}

/**
 * Says so when the chosen request cannot filter a selection.
 * @type {(selection: Selection) => HTMLElement | false}
 */
export const requestNote = ({ state, summary }) => {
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
 * What a view shows when none of its measure is selected.
 * @type {(app: App, measure?: string) => HTMLElement}
 */
export const nothingSelected = (app, measure = app.selection.measure.name) => {
  const { state, summary, totals } = app;
  const filtered = state.range || state.request || FILTERS.some((filter) => state[filter].length);
  const others = summary.measures.filter(
    ({ name, states }) => name !== measure && states.some((at) => totals[at] > 0),
  );
  const offers = (measure === app.selection.measure.name ? others : []).map(({ name }) =>
    button({ class: "plain" }, () => app.set({ measure: name }), `Show ${measureTitle(name)}`),
  );
  const wider = filtered ? "Remove a filter" : "Record for longer or at a shorter interval";
  return emptyState(
    `No ${measure} samples ${filtered ? "pass these filters" : "in these logs"}`,
    `${wider}${offers.length ? ", or look at another measure" : ""}.`,
    ...offers,
    filtered && button({ class: "plain" }, () => app.set(NO_FILTERS), "Clear the filters"),
  );
};
