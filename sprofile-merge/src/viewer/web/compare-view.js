// Two ranges, or two values of a tag, as a differential flame graph.

import { Call, entriesOf, ranked } from "./calls.js";
import { button, choice, el, emptyState, functionName } from "./dom.js";
import { flameControls, frameTitle } from "./flame-view.js";
import { flame } from "./flame.js";
import { amount, percent, period } from "./format.js";
import { changeColour } from "./palette.js";
import { facts } from "./popups.js";
import { Selection } from "./selection.js";
import { parseRange } from "./state.js";
import { blame } from "./summary.js";
import { ranking, withDetails } from "./table.js";
import { snap } from "./time-axis.js";
import { estimateNote, requestNote } from "./toolbar.js";

/** @import { App } from "./main.js" */
/** @typedef {{ selection: Selection, control: HTMLElement }} Side */

const SIDES = /** @type {const} */ (["before", "after"]);
const TITLES = { before: "Before", after: "After" };

/**
 * The tags that have two values or more.
 * @param {App} app
 */
function tagsOf({ whole }) {
  const all = whole.processes.flatMap(({ tags }) => tags);
  const values = (/** @type {string} */ key) =>
    [...new Set(all.filter((tag) => tag[0] === key).map((tag) => tag[1]))].sort(
      new Intl.Collator("en", { numeric: true }).compare,
    );
  const keys = [...new Set(all.map(([key]) => key))];
  return new Map(keys.filter((key) => values(key).length > 1).map((key) => [key, values(key)]));
}

/** @type {(app: App, key: string, values: string[]) => Side[]} */
const tagSides = ({ summary, state, set }, key, values) =>
  SIDES.map((side, at) => {
    const value = values.includes(state[side]) ? state[side] : values[values.length - 2 + at];
    const tag = [...state.tag.filter((other) => !other.startsWith(`${key}=`)), `${key}=${value}`];
    const options = values.map((text) => [text, text]);
    const control = choice(TITLES[side], options, value, (chosen) => set({ [side]: chosen }));
    return { selection: new Selection(summary, { ...state, tag }), control };
  });

/**
 * Until they are chosen, the ranges are the two halves of the logs.
 * @type {(app: App) => Side[]}
 */
const rangeSides = ({ whole, state, set, selection: current }) => {
  const { grid } = whole;
  const middle = snap(grid, (whole.from + whole.to) / 2, whole.to).from;
  const halves = [`${whole.from}-${middle}`, `${middle}-${whole.to}`];
  return SIDES.map((side, at) => {
    const range = parseRange(state[side]) ? state[side] : halves[at];
    const selection = new Selection(whole, { ...state, range });
    const take = button(
      { class: "link", "aria-label": `Use the selection as ${side}`, "data-key": `take ${side}` },
      () => set({ [side]: `${current.from}-${current.to}`, range: "" }),
      "Use selection",
    );
    const text = el("b", {}, period(selection.from, selection.to, grid.step));
    const control = el("span", "choice", el("span", {}, TITLES[side]), text, state.range && take);
    return { selection, control };
  });
};

/**
 * How much of its measure one sample of a selection stands for, at most.
 * @param {Selection} selection
 */
function sampleSize(selection) {
  const { summary, measure } = selection;
  const intervals = summary.processes.filter((_, at) => selection.processes[at]);
  const recorded = intervals.reduce((most, { interval }) => Math.max(most, interval * 1e6), 0);
  let [sum, squares] = [0, 0];
  if (!selection.isExact({ stack: true }) || measure.unit !== "ns") {
    selection.each({ stack: true, lane: true }, (value, state) => {
      if (selection.measured[state]) [sum, squares] = [sum + value, squares + value * value];
    });
  }
  return sum ? squares / sum : recorded;
}

/**
 * `analysis/noise.rs`, with its numbers, for sides that only the page knows. Pairs are before and
 * after, and `sizes` are what one sample stands for.
 * @type {(side: Selection, sizes: number[], whole: number[], rows: number[][]) =>
 *   (pair: number[]) => boolean}
 */
const noiseRule = ({ summary, measure }, sizes, whole, rows) => {
  const { deviations, threshold, drift, leastShare } = summary.noise;
  const sampling = (/** @type {number[]} */ [before, after]) =>
    Math.max(
      deviations * Math.sqrt(before * sizes[0] + after * sizes[1]),
      leastShare * Math.max(...whole),
    );
  const way = Math.sign(whole[1] - whole[0]);
  const shared = rows
    .filter(([before]) => before > 0)
    .map((row) => (way * (row[1] - row[0]) + sampling(row)) / row[0])
    .reduce((least, most) => Math.min(least, most), whole[0] && Math.abs(whole[1] / whole[0] - 1));
  const limit = measure.unit !== "ns" ? 0 : way > 0 ? drift : drift / (1 + drift);
  const machine = Math.max(0, Math.min(shared, limit));
  return ([before, after]) =>
    Math.abs(after - before) <=
    (Math.sign(after - before) === way ? machine * before : 0) +
      Math.max(sampling([before, after]), threshold * Math.min(before, after));
};

/** @type {(app: App, sides: Selection[], perSecond: boolean) => HTMLElement} */
const graph = (app, sides, perSecond) => {
  const [first] = sides;
  const weights = sides.map((side) => (perSecond ? 1000 / (side.recorded() || 1) : 1));
  const entries = sides.flatMap((side, at) =>
    entriesOf(side, "").map((entry) => {
      const value = entry.value * weights[at];
      return { ...entry, value, before: at === 0 ? value : 0 };
    }),
  );
  const root = new Call(first, !!app.state.invert, null, null, entries);
  if (!root.value) {
    return emptyState(
      "Neither side has samples",
      "Choose other sides or measure, or remove a filter.",
    );
  }
  const sizes = sides.map((side, at) => sampleSize(side) * weights[at]);
  const text = (/** @type {number} */ value) =>
    amount(Math.round(value), first.measure.unit) + (perSecond && value >= 0.5 ? "/s" : "");
  const after = (/** @type {Call} */ call) => Math.max(0, call.value - call.before);
  /** @type {Map<number, number[]>} */
  const functions = new Map();
  sides.forEach((side, at) => {
    const sums = new Float64Array(side.summary.stacks.parent.length);
    side.each({ stack: true }, (value, state, stack) => {
      if (side.measured[state]) sums[stack] += value * weights[at];
    });
    sums.forEach((sum, stack) => {
      if (!sum) return;
      const label = blame(side.summary, stack);
      const pair = functions.get(label) ?? [0, 0];
      pair[at] += sum;
      functions.set(label, pair);
    });
  });
  const within = noiseRule(first, sizes, [root.before, after(root)], [...functions.values()]);
  const isNoise = (/** @type {Call} */ call) => within([call.before, after(call)]);
  const change = (/** @type {Call} */ call) => {
    if (!call.before || after(call) < 0.5) return call.before ? "gone" : "new";
    const ratio = after(call) / call.before - 1;
    return `${ratio < 0 ? "−" : "+"}${percent(Math.abs(ratio))}`;
  };
  /** @type {(title: string, value: number) => (string | HTMLElement)[]} */
  const fact = (title, value) => [title, el("data", { value: Math.round(value) }, text(value))];
  const { element } = flame(app, root, {
    colour: (call) => changeColour(isNoise(call) ? 0 : (after(call) - call.before) / call.value),
    figure: change,
    faded: () => false,
    describe: (call) => [
      frameTitle(call),
      facts([
        fact("Before", call.before),
        fact("After", after(call)),
        ["Change", change(call), isNoise(call) && el("span", "hint", "within the noise")],
      ]),
    ],
  });

  const changes = new Map(
    [...functions]
      .filter(([, pair]) => !within(pair))
      .map(([label, pair]) => [label, pair[1] - pair[0]]),
  );
  const most = [...changes.values()].reduce((most, value) => Math.max(most, Math.abs(value)), 0);
  /** @type {(title: string, sign: number) => HTMLElement} */
  const list = (title, sign) => {
    const greatest = ranked(new Map([...changes].map(([label, value]) => [label, sign * value])));
    const items = greatest.filter(([, value]) => value > most / 100).slice(0, 5);
    const lines = items.map(([label, value]) => {
      const pick = first.functionName(label);
      const act = () => app.set({ focus: [pick], zoom: [] });
      return { name: functionName(pick), value: Math.round(value), act };
    });
    return ranking(title + (perSecond ? ", per second" : ""), first.measure.unit, most, lines);
  };
  const total = el("h2", {}, `${text(root.before)} → ${text(after(root))} (${change(root)})`);
  const key = [1, 0, -1].map((sign, at) => {
    const colour = el("span", "swatch");
    colour.style.background = changeColour(sign * 0.4);
    return el("span", "state", colour, ["more", "within noise", "less"][at]);
  });
  const about = el("p", "hint", key, "Widths are both sides together.");
  return withDetails(element, [total, about, list("Grew", 1), list("Shrank", -1)]);
};

/** @param {App} app */
export function compareView(app) {
  const { state } = app;
  const tags = tagsOf(app);
  const values = tags.get(state.compare);
  const sides = values ? tagSides(app, state.compare, values) : rangeSides(app);
  const kinds = [["", "two ranges"], ...[...tags.keys()].map((key) => [key, `tag ${key}`])];
  const scales = [
    ["", "per second of each process"],
    ["totals", "totals"],
  ];
  const tools = el(
    "div",
    "tools",
    choice("Compare", kinds, state.compare, (compare) =>
      app.set({ compare, before: "", after: "" }),
    ),
    sides.map(({ control }) => control),
    choice("As", scales, state.scale, (scale) => app.set({ scale })),
    flameControls(app),
    estimateNote({ ...app, selection: sides[0].selection }, { stack: true }),
    !!app.summary.request && requestNote(sides[0].selection),
    !values && !state.range && el("span", "hint", "Drag over the overview to choose a side."),
  );
  const selections = sides.map(({ selection }) => selection);
  return [tools, graph(app, selections, state.scale !== "totals")];
}
