// Totals by context: which input, request or shard.

import { ranked, tally } from "./calls.js";
import { button, el, emptyState, functionName, longName, refill, searchBox } from "./dom.js";
import { matches } from "./flame-view.js";
import { count } from "./format.js";
import { toggle } from "./state.js";
import { contextName } from "./summary.js";
import { figure, ranking, share, sortable, withDetails } from "./table.js";
import { estimateNote, measureTitle, noneInLogs, nothingSelected, offered } from "./toolbar.js";

/** @import { App } from "./main.js" */
/** @import { Selection } from "./selection.js" */
/** @import { Measure } from "./summary.js" */

/**
 * Each context's total in each measure. A context includes those nested in it.
 * @param {Selection} selection
 * @param {Measure[]} measures
 */
function contextTotals(selection, measures) {
  const { contexts, states } = selection.summary;
  const sums = measures.map(() => new Float64Array(contexts.parent.length));
  const counting = states.map((_, at) => sums.filter((_, m) => measures[m].states.includes(at)));
  selection.each({ context: true }, (value, state, _, context) => {
    for (const sum of counting[state]) sum[context] += value;
  });
  for (let node = contexts.parent.length - 1; node > 0; node--) {
    const parent = contexts.parent[node];
    if (parent) for (const sum of sums) sum[parent] += sum[node];
  }
  return new Map(measures.map((measure, at) => [measure, sums[at]]));
}

/** @type {(app: App, node: number, name: string) => HTMLElement[]} */
const details = (app, node, name) => {
  const { selection, summary, state } = app;
  const { contexts, processes, lanes } = summary;
  const inside = new Uint8Array(contexts.parent.length);
  inside.forEach(
    (_, at) => (inside[at] = Number(at === node || (node && inside[contexts.parent[at]]))),
  );
  /** @type {[Map<string, number>, Map<number, number>]} */
  const [byFunction, byProcess] = [new Map(), new Map()];
  let whole = 0;
  selection.each({ stack: true, context: true, lane: true }, (value, at, stack, context, lane) => {
    if (!inside[context] || !selection.measured[at]) return;
    tally(byFunction, selection.site(stack), value);
    tally(byProcess, lanes[lane].process, value);
    whole += value;
  });
  const functions = ranked(byFunction).map(([pick, value]) => ({
    name: functionName(pick),
    value,
    act: () => app.set({ view: "functions", pick, sort: "", search: "" }),
  }));
  const places = ranked(byProcess).map(([at, value]) => ({
    name: el("span", "name", processes[at].name),
    value,
    act: () => app.set(toggle(state, "process", processes[at].id)),
  }));
  const own = contexts.paths[node];
  const only = { class: "plain", "aria-pressed": state.context.includes(own), "data-key": "only" };
  const { name: measure, unit } = selection.measure;
  const title = `${summary.sampled ? "Estimated " : ""}${measureTitle(measure)} by`;
  return [
    el("h2", {}, name),
    el(
      "div",
      "actions",
      button(only, () => app.set(toggle(state, "context", own)), "Only this context"),
    ),
    ranking(`${title} function`, unit, whole, functions),
    ranking(`${title} process`, unit, whole, places),
  ];
};

/** @param {App} app */
export function contextsView(app) {
  const { selection, summary } = app;
  if (app.whole.contexts.parent.length === 1) {
    const advice =
      "Name the work with `let _c = sprofile::ctx!(file = path);` to split time by it.";
    return [noneInLogs(app, "contexts", advice)];
  }
  const measures = offered(app).filter((m) => m.name !== "wall" || m === selection.measure);
  const sums = contextTotals(selection, measures);
  const of = (/** @type {Measure} */ measure) => (/** @type {{ node: number }} */ row) =>
    sums.get(measure)?.[row.node] ?? 0;
  const all = [...summary.contexts.parent.keys()]
    .filter((node) => [...sums.values()].some((sum) => sum[node] > 0))
    .map((node) => ({ node, name: contextName(summary, node) }));
  if (!all.length) return [nothingSelected(app)];
  const chosen = of(selection.measure);
  const whole = selection.measure.states.reduce((sum, state) => sum + app.totals[state], 0);

  const content = (/** @type {string} */ search) => {
    const rows = all.filter(({ name }) => matches(name, search));
    if (!rows.length) return emptyState("No context matches", "Try a shorter part of it.");
    const greatest = rows.reduce((best, row) => (chosen(row) > chosen(best) ? row : best));
    const picked = all.find(({ name }) => name === app.state.pick) ?? greatest;
    const shareTitle = `${measureTitle(selection.measure.name)} %`;
    const table = sortable(app, {
      title: "Contexts",
      rows,
      sort: shareTitle,
      columns: [
        {
          title: "Context",
          kind: "main",
          value: (row) => row.name,
          show: (row) => longName(row.name),
        },
        ...measures.map((m) => ({
          ...figure(measureTitle(m.name), m.unit, of(m)),
          minor: m !== selection.measure,
        })),
        share(shareTitle, whole, chosen),
      ],
      key: (row) => row.name,
      picked: (row) => row === picked,
      pick: (row) => app.set({ pick: row.name }),
    });
    return withDetails(table, details(app, picked.node, picked.name));
  };
  const body = el("div", "fill", content(app.state.search));
  const tools = el(
    "div",
    "tools",
    el("span", "hint", `${count(all.length, "context")}; each includes those nested in it`),
    estimateNote(app, { context: true }),
    el("span", "gap-filler"),
    searchBox("Search contexts", app.state.search, (search) => {
      app.note({ search });
      refill(body, [content(search)]);
    }),
  );
  return [tools, body];
}
