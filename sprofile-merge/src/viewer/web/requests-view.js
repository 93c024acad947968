// The slowest requests, and one request's tree across processes.

import { button, el, emptyState, functionName, refill, searchBox } from "./dom.js";
import { matches } from "./flame-view.js";
import { clock, count, duration } from "./format.js";
import { selectRange } from "./overview.js";
import { stackList } from "./popups.js";
import { bar, figure, sortable, withDetails } from "./table.js";

/** @import { App } from "./main.js" */
/** @import { Request, Step, Times } from "./summary.js" */
/** @import { Column } from "./table.js" */

/** @type {Column<{ times: Times }>[]} */
const TIMES = [
  figure("CPU", "ns", ({ times }) => times.cpu),
  figure("Ready", "ns", ({ times }) => times.ready),
  figure("Wait", "ns", ({ times }) => times.wait),
  figure("Pending", "ns", ({ times }) => times.awaiting + times.queued),
];

/** @type {Column<{ duration: number, ended: boolean }>} */
const TOOK = {
  ...figure("Took", "ns", (row) => row.duration),
  show: (row) =>
    el("data", { value: row.duration }, (row.ended ? "" : "≥ ") + duration(row.duration)),
};

/** @param {Step} step */
function stepDetails({ name, process, skew, times, locks, stacks }) {
  const pending = `Its tasks awaited something for ${duration(times.awaiting)}, and were queued for ${duration(times.queued)}.`;
  const blocks = stacks.map(({ site, frames, wall, thread }, at) =>
    el(
      "details",
      { open: at === 0 ? "open" : "" },
      el("summary", {}, functionName(site), el("data", { value: wall }, duration(wall))),
      el("p", "hint", `Seen on ${thread}`),
      stackList(frames.map((frame) => ({ name: frame, own: frame === site }))),
    ),
  );
  return [
    el("h2", {}, name, el("div", "hint", process)),
    skew && el("p", "hint", `Moved by ${skew} to fit its caller, since their clocks differ.`),
    times.awaiting + times.queued > 0 && el("p", {}, pending),
    locks.length > 0 && el("h3", {}, "Longest waits for locks"),
    ...locks.map(({ wait, site, holder }) =>
      el("p", {}, el("b", {}, duration(wait)), ` in ${site}, behind ${holder}`),
    ),
    el("h3", {}, "Where its threads were"),
    blocks.length ? el("div", {}, blocks) : el("p", "hint", "No sample fell in this step."),
  ];
}

/** @type {(app: App, request: Request) => HTMLElement[]} */
const tree = (app, request) => {
  const rows = request.steps.map((step, at) => ({ ...step, at }));
  const from = Math.min(...rows.map(({ offset }) => offset));
  const length = Math.max(...rows.map(({ offset, duration }) => offset + duration)) - from || 1;
  const busy = (/** @type {Step} */ { times }) => times.cpu + times.ready + times.wait;
  const busiest = rows.reduce((best, row) => (busy(row) > busy(best) ? row : best));
  const picked = rows.find(({ at }) => String(at) === app.state.pick) ?? busiest;
  const table = sortable(app, {
    title: "Steps",
    rows,
    sort: "Step",
    columns: [
      {
        title: "Step",
        kind: "main",
        value: ({ at }) => String(at).padStart(4),
        show: ({ name, depth, process }) => {
          const label = el("span", {}, name, el("small", {}, process));
          label.style.paddingLeft = `${Math.min(depth, 12) * 14}px`;
          return label;
        },
      },
      {
        title: "When",
        kind: "when",
        value: ({ offset }) => -offset,
        show: ({ offset, duration }) => bar(duration / length, (offset - from) / length),
      },
      TOOK,
      ...TIMES,
    ],
    key: ({ at }) => String(at),
    picked: (row) => row === picked,
    pick: ({ at }) => app.set({ pick: String(at) }),
  });
  const range = { from: request.start, to: request.start + Math.ceil(request.duration / 1e6) + 1 };
  const back = () => app.set({ request: "", pick: "", sort: "" });
  const tools = el(
    "div",
    "tools",
    button({ class: "link", "data-key": "all requests" }, back, "← All requests"),
    el("b", {}, request.name),
    el("span", "hint", `at ${clock(request.start, 1)}, id ${request.id}`),
    request.omitted > 0 && el("span", "pill", `${count(request.omitted, "step")} left out`),
    el("span", "gap-filler"),
    button({ class: "plain" }, () => selectRange(app, range), "Select its time"),
  );
  return [tools, withDetails(table, stepDetails(picked))];
};

/** @param {App} app */
export function requestsView(app) {
  const { summary, whole, selection, state } = app;
  if (!whole.requests.count) {
    const advice =
      "Wrap each in a sprofile::Request, or add the tower layer, to see slow ones here.";
    return [emptyState("These logs have no requests", advice)];
  }
  const known = [...whole.requests.slowest, ...summary.requests.slowest];
  const chosen = known.find(({ id }) => id === state.request);
  if (chosen) return tree(app, chosen);

  const { slowest, count: sampled } = summary.requests;
  const runs = new Set(
    summary.processes.filter((_, at) => selection.processes[at]).map((p) => p.id),
  );
  const all = slowest.filter(
    ({ start, duration, steps }) =>
      start < selection.to &&
      start + duration / 1e6 >= selection.from &&
      steps.some(({ run }) => runs.has(run)),
  );
  const content = (/** @type {string} */ search) => {
    const rows = all.filter(({ name, id }) => matches(name, search) || id.startsWith(search));
    if (!rows.length)
      return emptyState("No request passes", "Remove a filter, or shorten the search.");
    const path = (/** @type {Request} */ { steps }) =>
      [...new Set(steps.map(({ process }) => process).filter(Boolean))].join(" → ");
    const table = sortable(app, {
      title: "Requests",
      rows,
      sort: "Took",
      columns: [
        TOOK,
        { title: "Request", kind: "main", value: ({ name }) => name },
        { title: "Processes", value: path },
        { title: "Began", kind: "word", value: (r) => r.start, show: (r) => clock(r.start, 1) },
        ...TIMES,
      ],
      key: ({ id }) => id,
      pick: ({ id }) => app.set({ request: id, pick: "", sort: "" }),
    });
    return el("div", "split", table);
  };
  const body = el("div", "fill", content(state.search));
  const kept = slowest.length < sampled ? ` of the slowest ${slowest.length}` : "";
  const about = `${count(all.length, "request")}${kept}, chosen by time and process only. Sampling favours long ones.`;
  const search = searchBox("Search by name or id", state.search, (search) => {
    app.note({ search });
    refill(body, [content(search)]);
  });
  return [el("div", "tools", el("span", "hint", about), el("span", "gap-filler"), search), body];
}
