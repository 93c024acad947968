// Puts the page together. All of it is drawn afresh from the state in the URL.

import { compareView } from "./compare-view.js";
import { contextsView } from "./contexts-view.js";
import { button, el, emptyState, refill } from "./dom.js";
import { flameView } from "./flame-view.js";
import { functionsView } from "./functions-view.js";
import { overview } from "./overview.js";
import { applyTheme } from "./palette.js";
import { hideTooltip } from "./popups.js";
import { processesView } from "./processes-view.js";
import { requestsView } from "./requests-view.js";
import { Selection } from "./selection.js";
import { Source } from "./source.js";
import { fragment, parse } from "./state.js";
import { threadsView } from "./threads-view.js";
import { legend, timeline } from "./timeline.js";
import { filterBar, header, titleOf } from "./toolbar.js";
import { waitsView } from "./waits-view.js";

/** @import { State } from "./state.js" */
/** @import { Summary } from "./summary.js" */

/**
 * @typedef {object} App
 * @property {Summary} whole All of the logs.
 * @property {Summary} summary The same, or the selected part of them in more detail.
 * @property {State} state
 * @property {Selection} selection
 * @property {Float64Array} totals The selection's, by state.
 * @property {string} status
 * @property {(change: Partial<State>) => void} set Makes a step that Back undoes, and redraws.
 * @property {(change: Partial<State>) => void} note Changes only the URL.
 */

/** @type {[string, string, (app: App) => HTMLElement[]][]} */
const VIEWS = [
  ["", "Flame graph", flameView],
  ["functions", "Functions", functionsView],
  ["contexts", "Contexts", contextsView],
  ["waits", "Waits", waitsView],
  ["requests", "Requests", requestsView],
  ["threads", "Threads", threadsView],
  ["processes", "Processes", processesView],
  ["compare", "Compare", compareView],
];

const root = /** @type {HTMLElement} */ (document.getElementById("app"));

/** @param {App} app */
function views(app) {
  const offered = app.whole.timeless ? VIEWS.slice(0, 2) : VIEWS;
  const current = offered.find(([name]) => name === app.state.view) ?? offered[0];
  const open = (/** @type {string} */ view) => app.set({ view, sort: "", pick: "", search: "" });
  const tabs = offered.map(([name, title]) => {
    const selected = name === current[0];
    const marks = selected ? { "data-key": "tab" } : { tabindex: -1 };
    return button({ role: "tab", "aria-selected": selected, ...marks }, () => open(name), title);
  });
  const list = el("div", { role: "tablist", "aria-label": "Views" }, tabs);
  list.addEventListener("keydown", ({ key, altKey }) => {
    const step = altKey ? 0 : Number(key === "ArrowRight") - Number(key === "ArrowLeft");
    if (step) open(offered[(offered.indexOf(current) + step + tabs.length) % tabs.length][0]);
  });
  const panel = el("main", { role: "tabpanel", "aria-label": current[1] }, current[2](app));
  return [el("nav", {}, list, !app.whole.timeless && legend(app)), panel];
}

/** @param {Source} source */
function render(source) {
  const state = parse(location.hash);
  const selection = new Selection(source.summaryFor(state), state);
  const changed = (/** @type {Partial<State>} */ change) =>
    fragment({ ...parse(location.hash), ...change });
  /** @type {App} */
  const app = {
    whole: source.whole,
    summary: selection.summary,
    state,
    selection,
    totals: selection.totals(),
    status: source.status,
    note: (change) => history.replaceState(null, "", changed(change)),
    set(change) {
      if (changed(change) !== changed({})) history.pushState(null, "", changed(change));
      render(source);
    },
  };
  applyTheme(state.theme);
  hideTooltip();
  document.title = `${titleOf(source.whole)} – sprofile`;
  const overTime = app.whole.timeless ? [] : [overview(app), ...timeline(app)];
  refill(root, [header(app), filterBar(app), ...overTime, ...views(app)]);
}

async function start() {
  applyTheme(parse(location.hash).theme);
  const source = await Source.open();
  const redraw = () => render(source);
  // News waits while a redraw would pull something from under the user's hand.
  let waiting = 0;
  source.changed = () => {
    clearTimeout(waiting);
    const held = document.querySelector(".band, .menu, .tooltip, :active, select:focus");
    if (!held || source.detail.part !== shown) redraw();
    else waiting = setTimeout(source.changed, 300);
    shown = source.detail.part;
  };
  let shown = "";
  addEventListener("popstate", redraw);
  addEventListener("resize", () => {
    for (const list of root.querySelectorAll(".scroll")) list.dispatchEvent(new Event("scroll"));
  });
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);
  addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target instanceof HTMLInputElement) return;
    event.preventDefault();
    /** @type {HTMLElement | null} */ (root.querySelector('[type="search"]'))?.focus();
  });
  redraw();
  void source.follow();
}

start().catch((error) => {
  const advice = `${error.message} Write the report again, or restart \`sprofile-merge serve\`.`;
  root.replaceChildren(emptyState("The profile cannot be shown", advice));
  throw error;
});
