// Why threads were not running: by kind of wait, and by the function that waited.

import { ranked, tally } from "./calls.js";
import { button, el, functionName } from "./dom.js";
import { framesOf } from "./lanes.js";
import { swatch } from "./palette.js";
import { stackList } from "./popups.js";
import { toggle } from "./state.js";
import { blame, contextName } from "./summary.js";
import { figure, ranking, share, sortable, withDetails } from "./table.js";
import { estimateNote, nothingSelected } from "./toolbar.js";

/** @import { App } from "./main.js" */

/**
 * @typedef {{ key: string, state: number, kind: string, name: string, value: number,
 *   stacks: Map<number, number> }} Row
 */

/** @param {string} name */
export const stateBadge = (name) => el("span", "state", swatch(name), name);

/** @param {App} app */
function waitRows({ selection, summary }) {
  const size = summary.stacks.parent.length;
  const sums = summary.states.map(({ measure }) => measure === "wait" && new Float64Array(size));
  selection.each({ stack: true }, (value, state, stack) => {
    if (sums[state]) sums[state][stack] += value;
  });
  /** @type {Map<string, Row>} */
  const rows = new Map();
  sums.forEach((byStack, state) => {
    if (!byStack) return;
    byStack.forEach((value, stack) => {
      if (!value) return;
      const [kind, name] = [
        summary.states[state].name,
        summary.stacks.names[blame(summary, stack)],
      ];
      const key = `${kind} ${name}`;
      const row = rows.get(key) ?? { key, state, kind, name, value: 0, stacks: new Map() };
      rows.set(key, row);
      row.value += value;
      row.stacks.set(stack, value);
    });
  });
  return [...rows.values()].sort((a, b) => b.value - a.value);
}

/** @type {(app: App, row: Row) => HTMLElement[]} */
const details = (app, row) => {
  const { selection, summary } = app;
  /** @type {Map<number, number>} */
  const byContext = new Map();
  selection.each({ stack: true, context: true }, (value, state, stack, context) => {
    if (state === row.state && row.stacks.has(stack)) tally(byContext, context, value);
  });
  const contexts = ranked(byContext).map(([node, value]) => {
    const own = node ? summary.contexts.names[summary.contexts.label[node]] : "[no context]";
    const name = el("span", "name", contextName(summary, node) || own);
    return { name, value, act: () => app.set(toggle(app.state, "context", own)) };
  });
  const show = () =>
    app.set({ view: "", measure: "wait", state: [row.kind], include: [row.name], zoom: [] });
  return [
    el("h2", {}, row.name),
    el("div", "actions", button({ class: "plain" }, show, "Show in the flame graph")),
    ranking(summary.sampled ? "Estimated by context" : "By context", "ns", row.value, contexts),
    el("h3", {}, row.stacks.size > 1 ? `Commonest of ${row.stacks.size} stacks` : "Stack"),
    stackList(framesOf(selection, ranked(row.stacks)[0][0])),
  ];
};

/** @param {App} app */
export function waitsView(app) {
  const rows = waitRows(app);
  if (!rows.length) return [nothingSelected(app, "wait")];
  const whole = rows.reduce((sum, { value }) => sum + value, 0);
  const picked = rows.find(({ key }) => key === app.state.pick) ?? rows[0];
  const table = sortable(app, {
    title: "Waits",
    rows,
    sort: "Wait",
    columns: [
      figure("Wait", "ns", (row) => row.value),
      share("Wait %", whole, (row) => row.value),
      {
        title: "Kind",
        kind: "word",
        value: (row) => row.kind,
        show: (row) => stateBadge(row.kind),
      },
      { title: "Function", kind: "main", value: (r) => r.name, show: (r) => functionName(r.name) },
    ],
    key: (row) => row.key,
    picked: (row) => row === picked,
    pick: (row) => app.set({ pick: row.key }),
  });
  const about = "Blocked time, by kind and by the innermost of your own functions";
  const tools = el("div", "tools", el("span", "hint", about), estimateNote(app, { stack: true }));
  return [tools, withDetails(table, details(app, picked))];
}
