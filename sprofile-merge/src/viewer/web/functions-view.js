// Self and inclusive totals by function, with one function's callers and callees.

import { entriesOf, functionTotals, ranked, tally } from "./calls.js";
import { button, el, emptyState, functionName, refill, searchBox } from "./dom.js";
import { matches } from "./flame-view.js";
import { count } from "./format.js";
import { functionActions, openFrameMenu } from "./frame-menu.js";
import { figure, ranking, share, sortable, withDetails } from "./table.js";
import { estimateNote, measureTitle, nothingSelected } from "./toolbar.js";

/** @import { Entry } from "./calls.js" */
/** @import { App } from "./main.js" */
/** @typedef {{ label: number, name: string, self: number, total: number }} Row */

/** @type {(app: App, entries: Entry[], row: Row) => HTMLElement[]} */
const details = (app, entries, { label, name, total }) => {
  const { selection } = app;
  /** @type {(title: string, step: number) => HTMLElement} */
  const neighbours = (title, step) => {
    /** @type {Map<number, number>} */
    const sums = new Map();
    for (const { path, value } of entries) {
      if (!path.includes(label)) continue;
      const near = new Set(path.filter((_, at) => path[at - step] === label));
      for (const other of near) tally(sums, other, value);
    }
    const items = ranked(sums).map(([other, value]) => {
      const pick = selection.functionName(other);
      return { name: functionName(pick), value, act: () => app.set({ pick }) };
    });
    return ranking(title, selection.measure.unit, total, items);
  };
  const actions = functionActions(app, name).map(([text, act]) =>
    button({ class: "plain" }, act, text),
  );
  return [
    el("h2", {}, name, el("div", "hint", selection.summary.origins[label]?.[1])),
    neighbours("Callers", -1),
    neighbours("Callees", 1),
    el("div", "actions", actions),
  ];
};

/** @param {App} app */
export function functionsView(app) {
  const { selection } = app;
  const { name: measure, unit } = selection.measure;
  const entries = entriesOf(selection, []);
  const whole = entries.reduce((sum, { value }) => sum + value, 0);
  if (!whole) return [nothingSelected(app)];
  const all = functionTotals(selection, entries)
    .map((row) => ({ ...row, name: selection.functionName(row.label) }))
    .sort((a, b) => b.self - a.self || b.total - a.total);

  const content = (/** @type {string} */ search) => {
    const rows = search ? all.filter(({ name }) => matches(name, search)) : all;
    if (!rows.length) return emptyState("No function matches", "Try a shorter part of its name.");
    const picked =
      all.find(({ name }) => name === app.state.pick) ??
      all.find(({ name }) => name.startsWith(`${app.state.pick}::{`)) ??
      rows[0];
    const table = sortable(app, {
      title: "Functions",
      rows,
      sort: "Self",
      columns: [
        figure("Self", unit, (row) => row.self),
        share("Self %", whole, (row) => row.self),
        figure("Total", unit, (row) => row.total),
        { ...share("Total %", whole, (row) => row.total), minor: true },
        {
          title: "Function",
          kind: "main",
          value: (r) => r.name,
          show: (r) => functionName(r.name),
        },
      ],
      key: (row) => row.name,
      picked: (row) => row === picked,
      pick: (row) => app.set({ pick: row.name }),
      menu: (row, event) => (event.preventDefault(), openFrameMenu(app, event, row.name)),
    });
    return withDetails(table, details(app, entries, picked));
  };
  const body = el("div", "fill", content(app.state.search));
  const about = `${count(all.length, "function")}; shares are of the selected ${measureTitle(measure)} total`;
  const tools = el(
    "div",
    "tools",
    el("span", "hint", about),
    estimateNote(app, { stack: true }),
    el("span", "gap-filler"),
    searchBox("Search functions", app.state.search, (search) => {
      app.note({ search });
      refill(body, [content(search)]);
    }),
  );
  return [tools, body];
}
