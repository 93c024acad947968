// One kind of request over time: its rate, failures and percentiles, as `requests --every` has them.

import { canvas, el } from "./dom.js";
import { count, duration, period } from "./format.js";
import { ink, SMALL_FONT } from "./palette.js";
import { facts, onHover } from "./popups.js";
import { scale, timeAt } from "./time-axis.js";

/** @import { App } from "./main.js" */
/** @import { NameRow } from "./summary.js" */

/** How many have a chart until some are chosen. */
const CHARTED = 3;

/**
 * The names that were counted in the selected services.
 * @param {App} app
 */
export function chartedRoutes({ summary, selection, state }) {
  const services = new Set(
    summary.processes.flatMap((p, at) => (selection.processes[at] ? p.service : [])),
  );
  const counted = summary.counts.names.filter((row) => row.count && services.has(row.service));
  if (state.request) return [];
  const chosen = counted.filter((row) => state.route.includes(row.request_name));
  return state.route.length ? chosen : counted.slice(0, CHARTED);
}

/** @param {number} perSecond */
const rate = (perSecond) =>
  `${perSecond < 10 ? Number(perSecond.toPrecision(2)) : Math.round(perSecond)}/s`;

/** @type {(app: App, row: NameRow) => HTMLCanvasElement} */
export const routeTrack = ({ summary, selection }, { service, request_name: name }) => {
  const { step } = summary.counts;
  const periods = summary.counts.periods
    .filter((row) => row.service === service && row.request_name === name)
    .map((row) => ({ ...row, from: Date.parse(row.time) }))
    .filter(({ from }) => from + step > selection.from && from < selection.to);
  const isPart = summary.processes.some(
    (p, at) => p.service === service && !selection.processes[at],
  );
  const [most, slowest] = /** @type {const} */ (["count", "p99_ns"]).map((key) =>
    Math.max(0, ...periods.map((row) => row[key])),
  );
  const names = { role: "img", "aria-label": `Requests of ${name}`, "data-route": name };
  const track = canvas({ class: "track", ...names }, (pen, width, height) => {
    const [x, room] = [scale(selection, width), height - 16];
    for (const { from, count, errors } of periods) {
      for (const [colour, part] of Object.entries({ rest: count, danger: errors })) {
        pen.fillStyle = ink(colour);
        pen.fillRect(x(from), height - 1, x(from + step) - x(from) - 0.5, (-room * part) / most);
      }
    }
    for (const [colour, key] of /** @type {const} */ ([
      ["cpu", "p50_ns"],
      ["lock", "p99_ns"],
    ])) {
      pen.beginPath();
      periods.forEach((row, at) => {
        const y = height - 2 - (room * row[key]) / slowest;
        pen[periods[at - 1]?.from === row.from - step ? "lineTo" : "moveTo"](x(row.from), y);
        pen.lineTo(x(row.from + step), y);
      });
      [pen.strokeStyle, pen.lineWidth] = [ink(colour), 1.5];
      pen.stroke();
    }
    const whose = isPart ? `, in all of ${service}` : "";
    const label = `up to ${rate((most * 1000) / step)}, p99 up to ${duration(slowest)}${whose}`;
    [pen.font, pen.fillStyle] = [SMALL_FONT, ink("muted")];
    if (!periods.length) return;
    pen.fillText(label, 6, 7);
  });
  onHover(track, (event) => {
    const time = timeAt(selection, track, event);
    const row = periods.find(({ from }) => from <= time && time < from + step);
    if (!row) return null;
    return [
      el("div", "title", `${name}, ${period(row.from, row.from + step, step)}`),
      facts([
        ["Ended", `${count(row.count, "request")}, or ${rate((row.count * 1000) / step)}`],
        row.errors > 0 && ["Failed", String(row.errors)],
        ["p50", duration(row.p50_ns)],
        ["p90", duration(row.p90_ns)],
        ["p99", duration(row.p99_ns)],
      ]),
      el("p", "hint", "Drag to see what they were doing"),
    ];
  });
  return track;
};
