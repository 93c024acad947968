// One request's tree across processes.

import { button, el, functionName } from "./dom.js";
import { clock, count, duration } from "./format.js";
import { selectRange } from "./overview.js";
import { bar, figure, sortable, withDetails } from "./table.js";
import { namedStack, wakerList } from "./wakers.js";

/** @import { App } from "./main.js" */
/** @import { Request, Step, Times } from "./summary.js" */
/** @import { Column } from "./table.js" */

/** @type {Column<{ times: Times }>[]} */
export const TIMES = [
  figure("CPU", "ns", ({ times }) => times.cpu),
  { ...figure("Ready", "ns", ({ times }) => times.ready), minor: true },
  figure("Wait", "ns", ({ times }) => times.wait),
];

/** @type {Column<{ duration: number, ended: boolean }>} */
export const TOOK = {
  ...figure("Took", "ns", (row) => row.duration),
  show: (row) =>
    el("data", { value: row.duration }, (row.ended ? "" : "≥ ") + duration(row.duration)),
};

/**
 * @param {App} app
 * @param {Step} step
 */
function stepDetails(app, { name, span, process, skew, locks, stacks }) {
  const blocks = stacks.map(({ site, frames, wall, thread }, at) =>
    el(
      "details",
      { open: at === 0 ? "open" : "", "data-key": `stack ${span} ${frames}` },
      el("summary", {}, functionName(site), el("data", { value: wall }, duration(wall))),
      el("p", "hint", thread ? `Seen on ${thread}` : "Pending"),
      namedStack(app, frames.toReversed(), site),
    ),
  );
  return [
    el("h2", {}, name, el("div", "hint", process)),
    skew && el("p", "hint", `Moved by ${skew} to fit its caller, since their clocks differ.`),
    wakerList(app, "Waits for locks, ended by", locks),
    el("h3", {}, "Where its time went"),
    blocks.length ? el("div", {}, blocks) : el("p", "hint", "No sample fell in this step."),
  ];
}

/** @type {(app: App, request: Request) => HTMLElement[]} */
export const requestTree = (app, request) => {
  const rows = request.steps.map((step, at) => ({ ...step, at }));
  const from = Math.min(...rows.map(({ offset }) => offset));
  const length = Math.max(...rows.map(({ offset, duration }) => offset + duration)) - from || 1;
  const busy = (/** @type {Step} */ { times }) =>
    times.cpu + times.ready + times.wait + times.awaiting + times.queued;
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
        minor: true,
        value: ({ offset }) => -offset,
        show: ({ offset, duration }) => bar(duration / length, (offset - from) / length),
      },
      TOOK,
      ...TIMES,
      figure("Awaiting", "ns", ({ times }) => times.awaiting),
      { ...figure("Queued", "ns", ({ times }) => times.queued), minor: true },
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
  return [tools, withDetails(table, stepDetails(app, picked))];
};
