// Sortable tables, and the pane of details beside one.

import { button, el } from "./dom.js";
import { amount, count, percent } from "./format.js";

/** @import { Child } from "./dom.js" */
/** @import { App } from "./main.js" */

/**
 * @template Row
 * @typedef {object} Column
 * @property {string} title
 * @property {(row: Row) => number | string} value What it sorts by. Numbers go greatest first.
 * @property {(row: Row) => Child | Child[]} [show]
 * @property {string} [kind] `figure`, `share`, `word`, or `main` for the one that has the button.
 * @property {boolean} [minor] Whether to leave it out of a narrow table.
 */

/**
 * @template Row
 * @typedef {object} Table
 * @property {string} title
 * @property {Column<Row>[]} columns
 * @property {Row[]} rows
 * @property {string} [sort] The title of the column to sort by at first, if not as they come.
 * @property {(row: Row) => string} key
 * @property {(row: Row) => void} pick
 * @property {(row: Row) => boolean} [picked]
 * @property {(row: Row, event: MouseEvent) => void} [menu]
 */

const PAGE = 20;

/** @type {<Row>(title: string, unit: string, value: (row: Row) => number) => Column<Row>} */
export const figure = (title, unit, value) => ({
  title,
  value,
  kind: "figure",
  show: (row) =>
    el("data", { value: value(row) }, value(row) ? amount(value(row), unit) : el("i", {}, "–")),
});

/** @param {number} share */
export function bar(share, offset = 0) {
  const fill = el("span");
  fill.style.width = `${Math.min(1, share || 0) * 100}%`;
  fill.style.marginLeft = `${offset * 100}%`;
  return el("span", "bar", fill);
}

/** @type {<Row>(title: string, whole: number, value: (row: Row) => number) => Column<Row>} */
export const share = (title, whole, value) => ({
  title,
  value,
  kind: "share",
  show: (row) => el("div", {}, percent(value(row) / whole), bar(value(row) / whole)),
});

/**
 * @template Row
 * @param {App} app
 * @param {Table<Row>} table
 */
export function sortable(app, { title, columns, rows, sort, key, pick, picked, menu }) {
  const reversed = app.state.sort.startsWith("-");
  const titled = (/** @type {string | undefined} */ text) =>
    columns.find((column) => column.title === text);
  const by = titled(app.state.sort.replace(/^-/, "")) ?? titled(sort);
  const values = rows.map(by?.value ?? (() => 0));
  const descending = (typeof values[0] === "number") !== reversed;
  const order = [...rows.keys()].sort(
    (a, b) => (values[a] < values[b] ? -1 : Number(values[a] > values[b])) * (descending ? -1 : 1),
  );

  const classes = (/** @type {Column<Row>} */ { kind = "", minor }) =>
    minor ? `${kind} minor` : kind;
  const heads = columns.map((column) => {
    const direction = column === by ? (descending ? "descending" : "ascending") : undefined;
    const next = `${column === by && !reversed ? "-" : ""}${column.title}`;
    const act = () => app.set({ sort: next });
    const control = button({ "data-key": `sort ${column.title}` }, act, column.title);
    return el("th", { class: classes(column), scope: "col", "aria-sort": direction }, control);
  });
  const line = (/** @type {Row} */ row) => {
    const cells = columns.map((column) => {
      const { value, show, kind } = column;
      const content = show ? show(row) : String(value(row));
      const named = { type: "button", "data-key": `row ${key(row)}` };
      return el("td", classes(column), kind === "main" ? el("button", named, content) : content);
    });
    const element = el("tr", { "aria-current": picked?.(row) }, cells);
    element.addEventListener("click", () => pick(row));
    if (menu) element.addEventListener("contextmenu", (event) => menu(row, event));
    return element;
  };
  const body = el("tbody");
  const more = button({ class: "more" }, () => grow(10 * PAGE));
  const grow = (/** @type {number} */ lines) => {
    const shown = body.childElementCount;
    body.append(...order.slice(shown, shown + lines).map((at) => line(rows[at])));
    more.textContent = `Show more of ${count(rows.length, "row")}`;
    more.hidden = body.childElementCount === rows.length;
  };
  grow(PAGE + Math.max(0, picked ? order.slice(0, 2000).findIndex((at) => picked(rows[at])) : 0));
  body.addEventListener("keydown", (event) => {
    const row = event.target instanceof Element ? event.target.closest("tr") : null;
    const next = { ArrowDown: row?.nextElementSibling, ArrowUp: row?.previousElementSibling };
    if (event.key !== "ArrowDown" && event.key !== "ArrowUp") return;
    next[event.key]?.querySelector("button")?.focus();
    event.preventDefault();
  });
  const table = el("table", { "aria-label": title }, el("thead", {}, el("tr", {}, heads)), body);
  const area = el("div", { class: "scroll table", "data-key": title }, table, more);
  area.addEventListener("scroll", () => {
    const below = area.scrollHeight - area.scrollTop - area.clientHeight;
    if (below < 120 && !more.hidden) grow(2 * PAGE);
  });
  return area;
}

/**
 * A titled list of the greatest few, for a pane of details.
 * @type {(title: string, unit: string, whole: number,
 *   items: { name: Child, value: number, act: () => void }[]) => HTMLElement}
 */
export const ranking = (title, unit, whole, items) => {
  const lines = items.slice(0, 12).map(({ name, value, act }, at) => {
    const size = el("data", { value }, amount(value, unit));
    return el(
      "li",
      {},
      button({ "data-key": `${title} ${at}` }, act, name, size, bar(value / whole)),
    );
  });
  if (items.length !== lines.length) lines.push(el("li", "hint", `and ${items.length - 12} more`));
  const list = lines.length ? el("ol", "ranking", lines) : el("p", "hint", "None");
  return el("section", { "aria-label": title }, el("h3", {}, title), list);
};

/** @type {(table: HTMLElement, details: Child[]) => HTMLElement} */
export const withDetails = (table, details) => {
  const aside = el("aside", { class: "scroll", "aria-label": "Details" }, details);
  aside.dataset.key = `details ${aside.querySelector("h2")?.textContent}`;
  return el("div", "split", table, aside);
};
