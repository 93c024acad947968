// Puts the selection into the command's words. Every conclusion on the page is the command's answer
// to such a question, and where there is none the page gives the command instead.

import { el } from "./dom.js";
import { sentence } from "./format.js";
import { parseRange } from "./state.js";

/** @import { Child } from "./dom.js" */
/** @import { App } from "./main.js" */
/** @import { State } from "./state.js" */

/** @typedef {string[][]} Question A `view`, and its options and their values. */

/** The page's lists that are the command's options under another name. */
const OPTIONS = { context: "nest", route: "request", focus: "include" };
const PLAIN = /** @type {const} */ ([
  ...["service", "host", "process", "tag", "thread", "state", "wait", "context", "site", "route"],
]);
const FUNCTIONS = /** @type {const} */ (["include", "focus", "exclude", "hide"]);

/** @param {number} ms */
export const iso = (ms) => new Date(ms).toISOString();

/**
 * @param {App} app
 * @param {string} view
 * @param {Question} [own] The view's own options.
 * @param {Partial<State>} [change] What to ask of in place of the page's state.
 * @returns {Question}
 */
export function question(app, view, own = [], change = {}) {
  const state = { ...app.state, ...change };
  if (state.request) state.route = [state.request];
  /** @type {(list: string, value: string) => string[]} */
  const option = (list, value) => [OPTIONS[/** @type {"focus"} */ (list)] ?? list, value];
  const exactly = (/** @type {string} */ name) =>
    `^${name.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")}$`;
  const { from, to } = app.selection;
  return [
    ["view", view],
    ...(parseRange(state.range) ? [option("from", iso(from)), option("to", iso(to))] : []),
    ...PLAIN.flatMap((list) => state[list].map((value) => option(list, value))),
    ...FUNCTIONS.flatMap((list) => state[list].map((name) => option(list, exactly(name)))),
    ...own,
  ];
}

/**
 * Why the command cannot be given the selection, if it cannot.
 * @param {App} app
 */
function obstacle({ state, whole }) {
  const given = whole.given.some(([option]) => option === "include");
  if (state.focus.length + Number(state.include.length > 0) + Number(given) > 1) {
    return "The command takes one list of functions to include. Remove an include or focus filter.";
  }
  return state.idle.length ? "The command has no filter for idleness. Remove that filter." : "";
}

/**
 * The command's answer, or undefined while or where there is none.
 * @type {(app: App, asked: Question) => any}
 */
export const answer = (app, asked) => (obstacle(app) ? undefined : app.source.answer(asked));

/**
 * As a POSIX shell reads it back.
 * @param {string} word
 */
const quoted = (word) =>
  /^[\w=:./,@-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;

/**
 * The command for a question, after the options that the page was made with.
 * @type {(app: App, asked: Question) => HTMLElement}
 */
export const command = ({ whole }, [[, view], ...options]) => {
  /** @param {string[]} given */
  const kind = ([option, value]) => (option === "tag" ? `tag ${value.split("=")[0]}` : option);
  const chosen = options.map(kind).map((option) => (option === "at" ? "to" : option));
  const stays = (/** @type {string[]} */ given) =>
    ["exclude", "hide"].includes(given[0]) || !chosen.includes(kind(given));
  const words = [...whole.given.filter(stays), ...options].map(([option, value]) =>
    value ? `--${option}${value.startsWith("-") ? "=" : " "}${quoted(value)}` : `--${option}`,
  );
  const start = view === "summary" ? "sprofile-merge LOGS" : `sprofile-merge ${view} LOGS`;
  return el("code", "command", [start, ...words].join(" "));
};

/** @type {(...children: Child[]) => HTMLElement} */
export const notice = (...children) => el("div", { class: "notice", role: "note" }, children);

/**
 * Says why there is no answer, what is shown `instead`, and how to get one.
 * @type {(app: App, asked: Question, what: string, instead?: string) => HTMLElement}
 */
export const unanswered = (app, asked, what, instead = "") => {
  const { source } = app;
  if (obstacle(app)) return notice(`${obstacle(app)} ${instead}`);
  if (source.isLoading) return notice(`Working out ${what}…`);
  const cannot = source.isServed ? "The server did not give" : "A report cannot work out";
  const remedy = source.isServed ? "Run this:" : "Use serve, or run this:";
  return notice(`${cannot} ${what} for this selection. ${instead} ${remedy}`, command(app, asked));
};

/**
 * What the command would say on its standard error.
 * @type {(given?: { error?: string, advice: string[] }) => string}
 */
export const remarks = (given) =>
  [given?.error ?? [], given?.advice ?? []].flat().map(sentence).join(" ");
