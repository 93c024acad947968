// Two ranges, or two values of a tag: `diff`'s verdict, and a differential flame graph.

import { answer, command, iso, question, remarks, unanswered } from "./ask.js";
import { Call, entriesOf } from "./calls.js";
import { button, choice, el, emptyState, functionName } from "./dom.js";
import { flameControls, frameTitle } from "./flame-view.js";
import { flame } from "./flame.js";
import { amount, period, sentence } from "./format.js";
import { changeColour } from "./palette.js";
import { facts } from "./popups.js";
import { Selection } from "./selection.js";
import { parseRange } from "./state.js";
import { ranking, withDetails } from "./table.js";
import { estimateNote } from "./toolbar.js";

/** @import { App } from "./main.js" */
/** @typedef {{ selection: Selection, control: HTMLElement, word: string }} Side */
/** @typedef {{ name: string, before: number, after: number, relative: string }} Change */
/**
 * A frame is its depth, name, two values, and whether they differ by more than the noise.
 * @typedef {{ verdict: string, per: string, scale: number, all: Change, changed: Change[],
 *   caveats: string[] } & Record<"graph" | "inverted", [number, string, number, number, boolean][]>} Diff
 */

const SIDES = /** @type {const} */ (["before", "after"]);
const TITLES = { before: "Before", after: "After" };

/** @type {(app: App, key: string, values: string[]) => Side[]} */
const tagSides = ({ summary, state, set }, key, values) =>
  SIDES.map((side, at) => {
    const value = values.includes(state[side]) ? state[side] : values[values.length - 2 + at];
    const word = `${key}=${value}`;
    const tag = [...state.tag.filter((other) => !other.startsWith(`${key}=`)), word];
    const options = values.map((text) => [text, text]);
    const control = choice(TITLES[side], options, value, (chosen) => set({ [side]: chosen }));
    return { selection: new Selection(summary, { ...state, tag }), control, word };
  });

/**
 * Until they are chosen, the ranges are the two halves of the logs.
 * @type {(app: App) => Side[]}
 */
const rangeSides = ({ whole, state, set, selection: current }) =>
  SIDES.map((side, at) => {
    const [from, to] = parseRange(state[side]) ?? whole.sides.halves.slice(at);
    const take = button(
      { class: "link", "aria-label": `Use the selection as ${side}`, "data-key": `take ${side}` },
      () => set({ [side]: `${current.from}-${current.to}`, range: "" }),
      "Use selection",
    );
    const text = el("b", {}, period(from, to, whole.grid.step));
    return {
      selection: new Selection(whole, { ...state, range: `${from}-${to}` }),
      control: el("span", "choice", el("span", {}, TITLES[side]), text, state.range && take),
      word: `${iso(from)}..${iso(to)}`,
    };
  });

/** @param {Call} call */
const afterOf = (call) => call.value - call.before;

/** @type {(app: App, root: Call, change: (call: Call) => number, note: (call: Call) => string) => HTMLElement} */
const graph = (app, root, change, note) => {
  const text = (/** @type {number} */ value) => amount(value, app.selection.measure.unit);
  return flame(app, root, {
    colour: (call) => changeColour(change(call)),
    figure: (call) => `${text(call.before)} → ${text(afterOf(call))}`,
    faded: () => false,
    describe: (call) => [
      frameTitle(call),
      facts([
        ["Before", el("data", { value: call.before }, text(call.before))],
        ["After", el("data", { value: afterOf(call) }, text(afterOf(call)))],
      ]),
      el("p", "hint", note(call)),
    ],
  }).element;
};

/** @type {(words: string[], note: string) => HTMLElement} */
const legend = (words, note) => {
  const keys = words.map((word, at) => {
    const colour = el("span", "swatch");
    colour.style.background = changeColour([0.4, -0.4, 0][at]);
    return el("span", "state", colour, word);
  });
  return el("p", "hint", keys, `Widths are both sides together. ${note}`);
};

/** @type {(app: App, diff: Diff) => HTMLElement} */
const judged = (app, diff) => {
  const { selection, state, summary } = app;
  /** @type {Call[]} */
  const trail = [];
  const significant = new Set();
  for (const [depth, name, before, after, exceeds] of state.invert ? diff.inverted : diff.graph) {
    const label = depth ? (summary.labelOf.get(name) ?? { name }) : null;
    const entry = { groups: [], path: [], value: before + after, before };
    const call = new Call(selection, !!state.invert, trail[depth - 1] ?? null, label, [entry]);
    [trail[depth], call.grown] = [call, []];
    call.parent?.grown?.push(call);
    call.parent?.grown?.sort((a, b) => b.value - a.value);
    if (exceeds) significant.add(call);
  }
  const scaled =
    diff.scale === 1 ? "" : `Before is scaled by ${diff.scale.toFixed(3)}, to compare${diff.per}.`;
  const picture = graph(
    app,
    trail[0],
    (call) => (significant.has(call) ? (afterOf(call) - call.before) / call.value : 0),
    (call) => `${significant.has(call) ? "More than" : "Within"} the noise. ${scaled}`,
  );

  const { unit } = selection.measure;
  const most = Math.max(...diff.changed.map(({ before, after }) => Math.abs(after - before)));
  /** @type {(title: string, sign: number) => HTMLElement} */
  const list = (title, sign) => {
    const items = diff.changed.map(({ name, before, after, relative }) => ({
      name: el("span", "name", functionName(name), el("small", {}, relative)),
      value: Math.round(sign * (after - before)),
      act: () => app.set({ view: "functions", pick: name, search: "" }),
    }));
    return ranking(
      title + diff.per,
      unit,
      most,
      items.filter(({ value }) => value > 0),
    );
  };
  const [before, after] = SIDES.map((side) => amount(Math.round(diff.all[side]), unit));
  return withDetails(picture, [
    el("h2", {}, `${before} → ${after}${diff.per} (${diff.all.relative})`),
    el("p", "verdict", diff.verdict),
    list("Grew", 1),
    list("Shrank", -1),
    legend(["more", "less", "within noise"], scaled),
    ...diff.caveats.map((text) => el("p", "hint", sentence(text))),
  ]);
};

/** @param {string[]} sides */
const noData = (sides, why = "Choose other sides or another measure, or remove a filter.") =>
  emptyState(`No data ${sides.length > 1 ? "on either side" : `for “${sides[0]}”`}`, why);

/**
 * Both sides' sums, for where there is no verdict.
 * @type {(app: App, sides: Selection[]) => HTMLElement}
 */
const summed = (app, sides) => {
  const entries = sides.flatMap((side, at) =>
    entriesOf(side, []).map((entry) => ({ ...entry, before: at ? 0 : entry.value })),
  );
  const root = new Call(sides[0], !!app.state.invert, null, null, entries);
  const totals = [root.before, afterOf(root)];
  const empty = SIDES.filter((_, at) => !totals[at]);
  if (empty.length) return noData(empty.map((side) => TITLES[side]));
  const change = (/** @type {Call} */ call) => {
    const [before, after] = [call.before / totals[0], afterOf(call) / totals[1]];
    return (after - before) / (after + before);
  };
  const sums = totals.map((total) => amount(total, sides[0].measure.unit));
  return withDetails(
    graph(app, root, change, () => "Sums, which may differ by chance."),
    [
      el("h2", {}, `Sums: ${sums[0]} before, ${sums[1]} after`),
      legend(["a larger share of its side", "a smaller share"], "Any of it may be noise."),
    ],
  );
};

/** @param {App} app */
export function compareView(app) {
  const { state, source, whole, selection } = app;
  const tags = new Map(Object.entries(whole.sides.tags));
  const values = tags.get(state.compare);
  const sides = values ? tagSides(app, state.compare, values) : rangeSides(app);
  const own = [
    ...SIDES.map((side, at) => [side, sides[at].word]),
    ["measure", selection.measure.name],
    ...(state.basis ? [["basis", state.basis]] : []),
  ];
  const asked = question(app, "diff", own, values ? {} : { range: "" });
  const told = answer(app, asked);

  const kinds = [["", "two ranges"], ...[...tags.keys()].map((key) => [key, `tag ${key}`])];
  const bases = [
    ["", "diff chooses"],
    ["total", "totals"],
    ["rate", "rates"],
  ];
  const tools = el(
    "div",
    "tools",
    choice("Compare", kinds, state.compare, (compare) =>
      app.set({ compare, before: "", after: "" }),
    ),
    sides.map(({ control }) => control),
    source.isServed && choice("As", bases, state.basis, (basis) => app.set({ basis })),
    flameControls(app),
    !values && !state.range && el("span", "hint", "Drag over the overview to choose a side."),
    !!told && command(app, asked),
  );
  if (told?.error) return [tools, emptyState("No data on one side", remarks(told))];
  if (told) {
    const empty = SIDES.filter((side) => !told.all[side]).map((side) => TITLES[side]);
    return [tools, empty.length ? noData(empty, remarks(told) || undefined) : judged(app, told)];
  }
  // A summary has the live heap at one moment only.
  if (source.isLoading || (selection.measure.name === "live" && !values)) {
    return [tools, unanswered(app, asked, "what changed")];
  }
  tools.append(estimateNote({ ...app, selection: sides[0].selection }, { stack: true }) || "");
  const sums = summed(
    app,
    sides.map((side) => side.selection),
  );
  return [tools, unanswered(app, asked, "a verdict", "It shows only the sums."), sums];
}
