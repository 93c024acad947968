// Puts the page together. All of it is drawn afresh from the state in the URL.

import { notice } from "./ask.js";
import { compareView } from "./compare-view.js";
import { contextsView } from "./contexts-view.js";
import { button, el, emptyState, refill } from "./dom.js";
import { findingsView } from "./findings-view.js";
import { flameView } from "./flame-view.js";
import { visible } from "./format.js";
import { functionsView } from "./functions-view.js";
import { overview } from "./overview.js";
import { applyTheme } from "./palette.js";
import { hideTooltip, renewTooltip } from "./popups.js";
import { processesView } from "./processes-view.js";
import { requestsView } from "./requests-view.js";
import { Selection } from "./selection.js";
import { Source } from "./source.js";
import { fragment, parse } from "./state.js";
import { threadsView } from "./threads-view.js";
import { legend, timeline } from "./timeline.js";
import { clearButton, filterBar, header, titleOf } from "./toolbar.js";
import { waitsView } from "./waits-view.js";

/** @import { Child } from "./dom.js" */
/** @import { State } from "./state.js" */
/** @import { Summary } from "./summary.js" */

/**
 * @typedef {object} App
 * @property {Summary} whole All of the logs.
 * @property {Summary} summary The same, or the selected part of them in more detail.
 * @property {State} state
 * @property {Selection} selection
 * @property {Float64Array} totals The selection's, by state.
 * @property {Source} source
 * @property {(change: Partial<State>) => void} set Makes a step that Back undoes, and redraws.
 * @property {(change: Partial<State>) => void} note Changes only the URL.
 */

/** @type {[string, string, (app: App) => Child[]][]} */
const VIEWS = [
  ["findings", "Findings", findingsView],
  ["flame", "Flame graph", flameView],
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
const isOutside = ({ state, selection }) => !!state.range && selection.from >= selection.to;

/** @param {App} app */
function outside(app) {
  const { filters } = app.whole;
  const limit = filters.length ? `, which ${filters.join(" ")} limits` : "";
  const advice = `It is not within the time that the page now shows${limit}.`;
  return emptyState("The selected range has gone out of view", advice, clearButton(app));
}

/** @param {string} text */
const showStatus = (text) => root.querySelector(".status")?.replaceChildren(visible(text));

/** @param {App} app */
function views(app) {
  const offered = app.whole.timeless ? VIEWS.slice(1, 3) : VIEWS;
  const { view, group } = app.state;
  const wanted = view || (group || app.whole.group ? "flame" : "");
  const current = offered.find(([name]) => name === wanted) ?? offered[0];
  const open = (/** @type {string} */ view) =>
    app.set({ view, sort: "", pick: "", part: "", search: "" });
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
  const panel = el(
    "main",
    { role: "tabpanel", "aria-label": current[1] },
    isOutside(app) ? outside(app) : current[2](app),
  );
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
    source,
    note: (change) => history.replaceState(null, "", changed(change)),
    set(change) {
      if (changed(change) !== changed({})) history.pushState(null, "", changed(change));
      hideTooltip();
      render(source);
    },
  };
  applyTheme(state.theme);
  renewTooltip();
  document.title = `${visible(titleOf(source.whole))} – sprofile`;
  const overTime = app.whole.timeless
    ? []
    : [overview(app), ...(isOutside(app) ? [] : timeline(app))];
  const gone = app.whole.gone && notice(el("b", "mark loss", app.whole.gone));
  refill(root, [header(app), filterBar(app), gone, ...overTime, ...views(app)]);
  showStatus(source.status);
  root.setAttribute("aria-busy", String(source.isLoading));
}

async function start() {
  applyTheme(parse(location.hash).theme);
  const source = await Source.open(() => {
    root.replaceChildren(
      emptyState("Waiting for logs", "There are none yet. They show here as soon as there are."),
    );
  });
  const redraw = () => render(source);
  // News waits while a redraw would pull something from under the user's hand.
  let waiting = 0;
  source.changed = () => {
    clearTimeout(waiting);
    const held = document.querySelector(".band, .menu, :active, :is(select:open)");
    const isSelecting =
      !!String(getSelection()) && !(document.activeElement instanceof HTMLInputElement);
    if (!held && !isSelecting) return redraw();
    showStatus(held ? "Paused while you choose" : "Paused while text is selected");
    waiting = setTimeout(source.changed, 300);
  };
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
