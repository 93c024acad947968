// Draws a call tree from the root down, and answers the mouse and keyboard.

import { canvas, el, fit, pixelIn, repaint } from "./dom.js";
import { splitName, visible } from "./format.js";
import { openFrameMenu } from "./frame-menu.js";
import { FONT, ink } from "./palette.js";
import { onHover, showTooltip } from "./popups.js";

/** @import { Call } from "./calls.js" */
/** @import { App } from "./main.js" */

/**
 * @typedef {object} Look
 * @property {(call: Call) => string} colour
 * @property {(call: Call) => string} figure Goes at the right end of a frame that has room.
 * @property {(call: Call) => HTMLElement[]} describe
 * @property {(call: Call) => boolean} faded
 */
/** @typedef {{ call: Call, x: number, width: number }} Box */

const ROW = 20;
const HELP = "Arrow keys move, Enter zooms, Escape zooms out, M opens the menu.";

/**
 * The boxes of each row. The zoomed call and its callers fill the width.
 * @type {(root: Call, zoomed: Call, width: number) => Box[][]}
 */
const layOut = (root, zoomed, width) => {
  const rows = [root, ...zoomed.trail].map((call) => [{ call, x: 0, width }]);
  for (;;) {
    /** @type {Box[]} */
    const row = [];
    for (const parent of rows[rows.length - 1]) {
      let { x } = parent;
      for (const call of parent.call.children) {
        const box = { call, x, width: (call.value / zoomed.value) * width };
        if (box.width < 1.5) break;
        row.push(box);
        x += box.width;
      }
    }
    if (!row.length) return rows;
    rows.push(row);
  }
};

/** @type {(pen: CanvasRenderingContext2D, box: Box, y: number, look: Look) => void} */
const drawBox = (pen, { call, x, width }, y, look) => {
  const left = Math.round(x);
  const span = Math.max(1, Math.round(x + width) - left - 1);
  pen.fillStyle = look.colour(call);
  if (span < 8) return pen.fillRect(left, y, span, ROW - 1);
  pen.beginPath();
  pen.roundRect(left, y, span, ROW - 1, 2.5);
  pen.fill();
  if (span < 28) return;
  const [name, isFunction] = [visible(call.name), typeof call.label === "number"];
  const spare = span - 10 - pen.measureText(name).width;
  const short = isFunction ? splitName(name)[1] : name.replace(/^\w+=/, "");
  pen.fillStyle = ink("frame-text");
  pen.fillText(spare >= 0 ? name : fit(pen, short, span - 8, !isFunction), left + 5, y + ROW / 2);
  const figure = spare < 70 ? "" : look.figure(call);
  if (pen.measureText(figure).width + 12 > spare) return;
  pen.globalAlpha *= 0.7;
  pen.fillText(figure, left + span - 5 - pen.measureText(figure).width, y + ROW / 2);
};

/** @type {(app: App, root: Call, look: Look) => { element: HTMLElement, redraw: () => void }} */
export const flame = (app, root, look) => {
  const zoomed = root.descend(app.state.zoom);
  /** @type {Box[][]} */
  let rows = [];
  /** @type {Call | undefined} */
  let pointed;
  let cursor = zoomed;

  const attributes = { tabindex: 0, role: "application", "data-key": "flame" };
  const label = { "aria-label": `Flame graph. ${HELP}` };
  const picture = canvas({ ...attributes, ...label }, (pen, width, height) => {
    if (rows[0]?.[0].width !== width) rows = layOut(root, zoomed, width);
    spacer.style.height = `${Math.max(0, rows.length * ROW - height)}px`;
    const top = element.scrollTop;
    const marked = pointed ?? (picture.matches(":focus-visible") ? cursor : null);
    pen.font = FONT;
    for (const box of rows.slice(Math.floor(top / ROW), Math.ceil((top + height) / ROW)).flat()) {
      const y = box.call.depth * ROW - top;
      pen.globalAlpha = look.faded(box.call) ? 0.28 : box.call.depth < zoomed.depth ? 0.6 : 1;
      drawBox(pen, box, y, look);
      if (box.call !== marked) continue;
      pen.globalAlpha = 1;
      pen.strokeStyle = ink("text");
      pen.lineWidth = 1.5;
      pen.strokeRect(Math.round(box.x) + 0.75, y + 0.75, Math.max(1, box.width - 2.5), ROW - 2.5);
    }
  });
  const spacer = el("div");
  const spoken = el("div", { class: "spoken", "aria-live": "polite" });
  const element = el("div", { class: "scroll flame", "data-key": "flame area" });
  element.append(picture, spacer, spoken);
  // Tall enough to be scrolled back to where it was, before it is first laid out.
  spacer.style.height = `${layOut(root, zoomed, innerWidth).length * ROW}px`;

  const redraw = () => repaint(picture);
  const callAt = (/** @type {MouseEvent} */ event) => {
    const { x, y } = pixelIn(picture, event);
    const row = rows[Math.floor((y + element.scrollTop) / ROW)];
    return row?.find((b) => b.x <= x && x < b.x + b.width)?.call;
  };
  const zoom = (/** @type {Call} */ call) => app.set({ zoom: call.trail.map(({ name }) => name) });
  const point = (/** @type {Call | undefined} */ call) => {
    if (call === pointed) return;
    pointed = call;
    picture.style.cursor = call ? "pointer" : "";
    redraw();
  };
  /** Scrolls to the cursor, and says where it is on the screen. */
  const reveal = () => {
    const { left, top, height } = picture.getBoundingClientRect();
    const y = cursor.depth * ROW;
    element.scrollTop = Math.min(y, Math.max(element.scrollTop, y + ROW - height));
    const x = rows[cursor.depth].find(({ call }) => call === cursor)?.x ?? 0;
    return { clientX: left + x, clientY: top + y - element.scrollTop + ROW / 2 };
  };

  onHover(picture, (event) => {
    point(callAt(event));
    return pointed ? look.describe(pointed) : null;
  });
  picture.addEventListener("pointerleave", () => point(undefined));
  picture.addEventListener("focus", redraw);
  picture.addEventListener("blur", redraw);
  element.addEventListener("scroll", () => rows.length && redraw());
  picture.addEventListener("click", (event) => {
    const call = callAt(event);
    if (call) zoom(call);
  });
  picture.addEventListener("contextmenu", (event) => {
    const call = callAt(event);
    if (!call?.parent) return;
    event.preventDefault();
    openFrameMenu(
      app,
      event,
      typeof call.label === "object" && call.label ? call.label : call.name,
    );
  });
  picture.addEventListener("keydown", (event) => {
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    const row = rows[cursor.depth].map(({ call }) => call);
    /** @type {Record<string, Call | null | undefined>} */
    const moves = {
      ArrowUp: cursor.parent,
      ArrowDown: rows[cursor.depth + 1]?.find(({ call }) => call.parent === cursor)?.call,
      ArrowLeft: row[row.indexOf(cursor) - 1],
      ArrowRight: row[row.indexOf(cursor) + 1],
    };
    if (Object.hasOwn(moves, event.key)) {
      [cursor, pointed] = [moves[event.key] ?? cursor, undefined];
      showTooltip(reveal(), look.describe(cursor));
      spoken.textContent = `${cursor.name}, ${look.figure(cursor)}`;
      redraw();
    } else if (event.key === "Enter") zoom(cursor);
    else if (event.key === "Escape") zoom(root);
    else if ((event.key === "m" || event.key === "ContextMenu") && cursor.label !== null) {
      openFrameMenu(app, reveal(), typeof cursor.label === "number" ? cursor.name : cursor.label);
    } else return;
    event.preventDefault();
  });
  return { element, redraw };
};
