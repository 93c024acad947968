// The summary's findings, each leading to its evidence.

import { answer, command, notice, question, remarks, unanswered } from "./ask.js";
import { button, el } from "./dom.js";
import { flameView } from "./flame-view.js";
import { count, sentence } from "./format.js";
import { NO_FILTERS } from "./state.js";

/** @import { App } from "./main.js" */
/** @import { State } from "./state.js" */

/**
 * @typedef {object} Finding
 * @property {string} text
 * @property {string} command
 * @property {number | null} cost_ns Null for a failure.
 * @property {Partial<State>} lead The state that shows what the command does.
 */

/** @type {(app: App, finding: Finding, at: number, isOfSelection: boolean) => HTMLElement} */
const item = ({ state, set }, { text, command, cost_ns, lead }, at, isOfSelection) => {
  const narrowing = Object.fromEntries(Object.entries(lead).filter(([, value]) => value.length));
  const start = { at: "", snapshot: "", part: "", sort: "", search: "", zoom: [] };
  // Evidence lies within the selection that it was found in.
  const within = state.range ? { range: state.range } : {};
  const change = isOfSelection ? { ...narrowing, ...within } : { ...NO_FILTERS, ...narrowing };
  const follow = () => set({ ...start, pick: "", ...change });
  return el(
    "li",
    {},
    el("span", cost_ns === null ? "mark abrupt" : "mark loss"),
    el("div", {}, el("p", {}, text), el("code", "command", command)),
    button({ class: "plain", "data-key": `finding ${at}` }, follow, "Show"),
  );
};

/** @param {App} app */
export function findingsView(app) {
  const asked = question(app, "summary");
  const exact = answer(app, asked);
  const summary = exact ?? app.source.stored.get("view=summary");
  const instead = summary ? "These are of the whole report." : "";
  const lacking = exact ? [] : [unanswered(app, asked, "the findings", instead)];
  if (!summary) return lacking;
  if (!summary.findings?.length) {
    const calm = "Nothing stands out: no failure, long wait, costly input or growing memory.";
    const said = [remarks(summary) || calm, ...(summary.caveats ?? []).map(sentence)].join(" ");
    return [
      ...(exact
        ? [notice(said, command(app, asked))]
        : [unanswered(app, asked, "the findings", "The whole report has none.")]),
      ...flameView(app),
    ];
  }
  /** @type {Finding[]} */
  const findings = summary.findings;
  const list = el(
    "ol",
    {},
    findings.map((finding, at) => item(app, finding, at, !!exact)),
  );
  const notes = [
    summary.omitted_findings > 0 && `And ${count(summary.omitted_findings, "lesser finding")}.`,
    ...summary.caveats.map(sentence),
  ].map((text) => text && el("p", "hint", text));
  const attributes = { class: "scroll findings", "data-key": "findings" };
  return [...lacking, el("div", attributes, list, notes, !!exact && command(app, asked))];
}
