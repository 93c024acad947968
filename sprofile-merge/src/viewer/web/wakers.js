// Who ended a wait, or holds what it waits for.

import { button, el, functionName } from "./dom.js";
import { duration, nest } from "./format.js";
import { stackList } from "./popups.js";
import { NO_FILTERS } from "./state.js";

/** @import { App } from "./main.js" */

/**
 * One side of a wait, as `waits --json` has it. Its stack is outermost first.
 * @typedef {{ thread: string, tid: number, function: string, contexts: string[],
 *   request_id: string | null, stack: string[] }} Party
 */
/** @typedef {{ wait_ns: number, task?: boolean, ongoing?: boolean, waiter?: Party | null, holder: Party | null, chain?: Link[] }} Waking */
/** @typedef {{ subject: string, meanwhile: { state: string, function: string, time_ns: number }[] }} Link */

/**
 * A stack that the command gave, outermost first, with the function that it is named by.
 * @type {(app: App, stack: string[], site: string) => HTMLElement}
 */
export const namedStack = ({ state, summary }, stack, site) => {
  const shown = stack.filter((name) => !state.hide.includes(name)).toReversed();
  const isOwn = (/** @type {string} */ name) =>
    name === site || !!summary.origins[summary.labelOf.get(name) ?? -1]?.[0];
  return stackList(shown.map((name) => ({ name, own: isOwn(name) })));
};

/** @type {(app: App, waking: Waking, at: number) => HTMLElement} */
const waker = (app, { wait_ns, ongoing, holder, chain = [] }, at) => {
  const time = el("data", { value: wait_ns }, duration(wait_ns));
  if (!holder) return el("p", "hint", "Unknown, for ", time);
  const { thread, tid, contexts, request_id: request, stack } = holder;
  const start = { ...NO_FILTERS, range: app.state.range, pick: "", sort: "", zoom: [] };
  const show = () => app.set({ ...start, view: "flame", measure: "wall", thread: [String(tid)] });
  const open = () => app.set({ ...start, view: "requests", request: request ?? "" });
  const doing = contexts.length ? `, on ${nest(contexts)}` : "";
  return el(
    "details",
    { "data-key": `waker ${holder.function} ${at}` },
    el("summary", {}, functionName(holder.function), time),
    el("p", "hint", `${ongoing ? "Still held by" : "On"} ${thread} ${tid}${doing}`),
    namedStack(app, stack, holder.function),
    chain.flatMap(({ subject, meanwhile }) => [
      meanwhile.length > 0 && el("p", "hint", `During the longest wait, ${subject} spent`),
      ...meanwhile.map(({ state, function: name, time_ns }) =>
        el(
          "div",
          "name",
          el("span", "key", `${duration(time_ns)} ${state} in `),
          functionName(name),
        ),
      ),
    ]),
    el(
      "div",
      "actions",
      button({ class: "plain" }, show, "Show that thread"),
      request && button({ class: "plain" }, open, "Show its request"),
    ),
  );
};

/** @type {(app: App, title: string, wakings: Waking[]) => HTMLElement | false} */
export const wakerList = (app, title, wakings) =>
  wakings.length > 0 &&
  el(
    "section",
    { "aria-label": "Wakers" },
    el("h3", {}, title),
    wakings.slice(0, 5).map((waking, at) => waker(app, waking, at)),
  );
