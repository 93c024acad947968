// Requests by name and what they were doing, and the slowest ones.

import { answer, command, question, remarks, unanswered } from "./ask.js";
import { ranked, tally } from "./calls.js";
import { el, emptyState, functionName, longName, searchBox, segments } from "./dom.js";
import { matches } from "./flame-view.js";
import { clock, count } from "./format.js";
import { timeStates } from "./lanes.js";
import { swatch } from "./palette.js";
import { requestTree, TIMES, TOOK } from "./request-tree.js";
import { Selection } from "./selection.js";
import { figure, ranking, sortable, withDetails } from "./table.js";
import { clearButton, noneInLogs } from "./toolbar.js";

/** @import { App } from "./main.js" */
/** @import { NameRow, Request } from "./summary.js" */
/** @import { Column } from "./table.js" */

/** @type {(app: App, id: string) => void} */
const open = ({ set }, id) => set({ request: id, pick: "", sort: "", search: "" });

/**
 * Those that the summary lists in the selected time and processes, with a step of a chosen name.
 * @type {(app: App, names: string[]) => Request[]}
 */
const listed = ({ summary, selection }, names) => {
  const runs = new Set(
    summary.processes.flatMap(({ id }, at) => (selection.processes[at] ? id : [])),
  );
  return summary.requests.slowest.filter(
    ({ start, duration, steps }) =>
      start < selection.to &&
      start + duration / 1e6 >= selection.from &&
      steps.some(({ run }) => runs.has(run)) &&
      (!names.length || steps.some(({ name }) => names.includes(name))),
  );
};

/**
 * Where the time of the requests of one name went, in the selection.
 * @type {(app: App, name: string) => HTMLElement[]}
 */
const doings = (app, name) => {
  const { summary } = app;
  const selection = new Selection(summary, { ...app.state, route: [name] });
  const [ofThreads, ofTasks] = [false, true].map((ofTasks) => timeStates(summary, ofTasks));
  /** @type {Map<string, number>} */
  const sums = new Map();
  selection.each({ stack: true }, (value, at, stack) => {
    const { measure, name } = summary.states[at];
    if (ofThreads[at] || ofTasks[at])
      tally(sums, `${measure} ${name} ${selection.site(stack)}`, value);
  });
  const places = ranked(sums).map(([key, value]) => {
    const [, measure, kind, site] = /^(\S+) (\S+) (.*)$/s.exec(key) ?? [];
    const filters = { route: [name], wait: [kind], site: [site] };
    return {
      name: el("span", "name", swatch(kind), el("span", "key", kind), functionName(site)),
      value,
      act: () => app.set({ view: "flame", measure, ...filters, zoom: [] }),
    };
  });
  const slowest = listed(app, [name])
    .slice(0, 5)
    .map(({ id, start, duration }) => ({
      name: el("span", "name", `${id.slice(0, 12)} at ${clock(start, 1)}`),
      value: duration,
      act: () => open(app, id),
    }));
  const whole = places.reduce((sum, { value }) => sum + value, 0);
  return [
    el("h2", {}, name),
    ranking(`What they were doing${summary.sampled ? ", estimated" : ""}`, "ns", whole, places),
    ranking("The slowest", "ns", slowest[0]?.value, slowest),
  ];
};

/** @param {App} app */
function byName(app) {
  const { state, whole } = app;
  // A request's name picks a row here. As a filter, it would leave the command no exact count.
  const asked = question(app, "requests", [], { route: [] });
  const told = asked.length > 1 ? answer(app, asked) : whole.counts;
  /** @type {NameRow[]} */
  const rows = (told ?? whole.counts).names ?? [];
  const lacking =
    !told && unanswered(app, asked, "counts and percentiles", "The table is of all the logs.");
  if (!rows.length)
    return [emptyState("No request passes these filters", remarks(told), clearButton(app))];
  const picked = rows.find((row) => state.route.includes(row.request_name)) ?? rows[0];
  const number = (/** @type {number | null} */ n, mark = "") =>
    el("data", { value: n ?? 0 }, n === null ? el("i", {}, "–") : mark + n.toLocaleString("en"));
  /** @type {Column<NameRow>[]} */
  const columns = [
    {
      title: "Request",
      kind: "main",
      value: (row) => row.request_name,
      show: (row) => longName(row.request_name),
    },
    { title: "Service", kind: "word", minor: true, value: (row) => row.service },
    {
      title: "Count",
      kind: "figure",
      value: (row) => row.count ?? row.estimated_count ?? 0,
      show: (row) => (row.count === null ? number(row.estimated_count, "≈ ") : number(row.count)),
    },
    {
      title: "Failed",
      kind: "figure",
      value: (row) => row.errors ?? 0,
      show: (row) => number(row.errors),
    },
    figure("p50", "ns", (row) => row.p50_ns ?? 0),
    { ...figure("p90", "ns", (row) => row.p90_ns ?? 0), minor: true },
    figure("p99", "ns", (row) => row.p99_ns ?? 0),
    { ...figure("Longest", "ns", (row) => row.longest_ns), minor: true },
  ];
  const table = sortable(app, {
    title: "Routes",
    rows,
    columns,
    key: (row) => `${row.service} ${row.request_name}`,
    picked: (row) => row.request_name === picked.request_name,
    pick: (row) => app.set({ route: [row.request_name] }),
  });
  return [lacking, withDetails(table, doings(app, picked.request_name))];
}

/** @param {App} app */
function bySpeed(app) {
  const { state, summary } = app;
  const search = state.search.trim();
  // The second part of a `traceparent` is the trace.
  const digits = search.toLowerCase().replace(/^.*\b[\da-f]{2}-([\da-f]{32})-.*$/, "$1");
  const hasId = (/** @type {Request} */ { id, steps }) =>
    [id, ...steps.map(({ span }) => span)].some((id) => id.startsWith(digits));
  const isId = /^[\da-f]{6,32}$/.test(digits);
  const known = isId
    ? [...summary.requests.slowest, ...app.whole.requests.slowest].find(hasId)
    : undefined;
  const found = listed(app, state.route).filter(
    (it) => hasId(it) || it.steps.some(({ name }) => matches(name, search)),
  );
  const rows = found.length || !known ? found : [known];
  if (!rows.length && isId) {
    const asked = [
      ["view", "requests"],
      ["request", digits],
    ];
    const told = app.source.answer(asked);
    const [first] = told?.slowest ?? [];
    if (first)
      return [
        ranking("Found in the logs", "ns", first.duration_ns, [
          {
            name: longName(first.request_name),
            value: first.duration_ns,
            act: () => open(app, first.request_id),
          },
        ]),
      ];
    const isCut = app.whole.requests.slowest.length < app.whole.requests.count;
    if (!told && isCut) return [unanswered(app, asked, "that request", "It has only the slowest.")];
    return [
      emptyState(
        "No sampled request has that id",
        "Every request is counted, but only some are kept.",
      ),
    ];
  }
  if (!rows.length)
    return [emptyState("No request passes", "Remove a filter, or shorten the search.")];
  const path = (/** @type {Request} */ { steps }) =>
    [...new Set(steps.map(({ process }) => process).filter(Boolean))].join(" → ");
  const table = sortable(app, {
    title: "Requests",
    rows,
    sort: "Took",
    columns: [
      TOOK,
      {
        title: "Request",
        kind: "main",
        value: ({ name }) => name,
        show: ({ name }) => longName(name),
      },
      { title: "Processes", minor: true, value: path },
      { title: "Began", kind: "word", value: (r) => r.start, show: (r) => clock(r.start, 1) },
      ...TIMES,
      figure("Pending", "ns", (row) => row.pending),
    ],
    key: ({ id }) => id,
    pick: ({ id }) => open(app, id),
  });
  return [el("div", "split", table)];
}

/** @param {App} app */
export function requestsView(app) {
  const { summary, whole, state } = app;
  if (!whole.counts.names.length) {
    const advice = "Wrap each in a sprofile::Request, or add the tower layer, to see them here.";
    return [noneInLogs(app, "requests", advice)];
  }
  const known = [...summary.requests.slowest, ...whole.requests.slowest];
  const chosen = known.find(({ id }) => id === state.request);
  if (chosen) return requestTree(app, chosen);

  const part = state.search || state.part === "slowest" ? "slowest" : "names";
  const { slowest, count: sampled } = summary.requests;
  const kept = slowest.length < sampled ? `The slowest ${slowest.length} of ` : "";
  const about = `${kept}${count(sampled, "sampled request")}, filtered by time, process and name only.`;
  const tools = el(
    "div",
    "tools",
    segments(
      "Requests",
      [
        ["names", "By name"],
        ["slowest", "Slowest"],
      ],
      part,
      (part) => app.set({ part, sort: "", search: "" }),
    ),
    part === "slowest"
      ? el("span", "hint", about)
      : command(app, question(app, "requests", [], { route: [] })),
    el("span", "gap-filler"),
    searchBox(
      "Search by name or id",
      state.search,
      (search) => (app.note({ search }), app.set({})),
    ),
  );
  return [tools, ...(part === "slowest" ? bySpeed(app) : byName(app))];
}
