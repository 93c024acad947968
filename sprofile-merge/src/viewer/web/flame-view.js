// The flame graph of the selection.

import { Call, entriesOf, needsOf } from "./calls.js";
import { button, choice, el, searchBox } from "./dom.js";
import { flame } from "./flame.js";
import { amount, percent } from "./format.js";
import { dimensions } from "./groups.js";
import { frameColour } from "./palette.js";
import { facts } from "./popups.js";
import { estimateNote, measureTitle, nothingSelected } from "./toolbar.js";

/** @import { Entry } from "./calls.js" */
/** @import { App } from "./main.js" */

/** @type {(name: string, search: string) => boolean} */
export const matches = (name, search) => name.toLowerCase().includes(search.toLowerCase());

/**
 * The total of the stacks that have a frame that matches, each counted once.
 * @type {(root: Call, search: string) => number}
 */
const matchedTotal = ({ selection, entries }, search) => {
  const found = selection.summary.frames.names.map((name) => matches(name, search));
  const hit = (/** @type {Entry} */ { groups, path }) =>
    path.some((label) => found[label]) || groups.some(({ name }) => matches(name, search));
  return entries.reduce((sum, entry) => sum + (hit(entry) ? entry.value : 0), 0);
};

/**
 * The controls that every flame graph has.
 * @param {App} app
 */
export const flameControls = ({ state, set }) => [
  button(
    { class: "plain", "aria-pressed": !!state.invert, "data-key": "invert" },
    () => set({ invert: state.invert ? "" : "1", zoom: [] }),
    "Invert",
  ),
  state.zoom.length > 0 && button({ class: "link" }, () => set({ zoom: [] }), "Zoom out"),
];

/** @param {Call} call */
export function frameTitle({ name, label, selection }) {
  const file = typeof label === "number" && selection.summary.origins[label]?.[1];
  return el("div", "title", name, file && el("div", "hint", file));
}

/** @param {App} app */
export function flameView(app) {
  const { selection, state } = app;
  const group = state.group || app.whole.group || "none";
  const by = group === "none" ? [] : group.split(",");
  const root = new Call(selection, !!state.invert, null, null, entriesOf(selection, by));
  const { name: measure, unit } = selection.measure;
  const figure = (/** @type {number} */ value) => [
    el("data", { value }, amount(value, unit)),
    el("span", "hint", `${percent(value / root.value)} of all`),
  ];
  let { search } = state;
  const graph = flame(app, root, {
    colour: (call) => frameColour(call.name, call.role),
    figure: (call) => amount(call.value, unit),
    faded: (call) => !!search && !matches(call.name, search),
    describe: (call) => [
      frameTitle(call),
      facts([
        [measureTitle(measure), ...figure(call.value)],
        !call.inverted && typeof call.label === "number" && ["Self", ...figure(call.own)],
      ]),
    ],
  });

  const matched = el("output", "matched");
  const showMatched = () => {
    const value = search && matchedTotal(root, search);
    if (value === "") return matched.replaceChildren();
    const text = `${percent(value / root.value)} matched (${amount(value, unit)})`;
    matched.replaceChildren(el("data", { value }, value ? text : "No frame matches"));
  };
  showMatched();
  const offered = new Set(["none", ...dimensions(app.whole), app.whole.group || "none", group]);
  const groups = [...offered].map((name) => [name, name === "none" ? "nothing" : name]);
  const tools = el(
    "div",
    "tools",
    !app.whole.timeless &&
      choice("Group by", groups, group, (group) => app.set({ group, zoom: [] })),
    flameControls(app),
    estimateNote(app, needsOf(by)),
    el("span", "gap-filler"),
    matched,
    searchBox("Search frames", search, (text) => {
      app.note({ search: (search = text) });
      showMatched();
      graph.redraw();
    }),
  );
  return [tools, root.value ? graph.element : nothingSelected(app)];
}
