// The tooltip and the menu.

import { button, el, functionName } from "./dom.js";

/** @import { Child } from "./dom.js" */
/** @typedef {{ clientX: number, clientY: number }} Point */

const tooltip = el("div", { class: "popup tooltip", role: "tooltip" });
const menu = el("div", { class: "popup menu", role: "menu" });

/** @type {(popup: HTMLElement, at: Point, gap: number) => void} */
const place = (popup, { clientX: x, clientY: y }, gap) => {
  document.body.append(popup);
  const { offsetWidth: width, offsetHeight: height } = popup;
  const left = x + gap + width < innerWidth ? x + gap : x - gap - width;
  const top = y + gap + height < innerHeight ? y + gap : y - gap - height;
  popup.style.translate = `${Math.max(4, Math.round(left))}px ${Math.max(4, Math.round(top))}px`;
};

export const hideTooltip = () => tooltip.remove();

/** @type {PointerEvent | undefined} */
let lastMove;
addEventListener("pointermove", (event) => (lastMove = event));

/** Hides the tooltip, and asks for it again once what is under the pointer has been redrawn. */
export function renewTooltip() {
  if (!tooltip.isConnected) return;
  hideTooltip();
  const point = () => {
    const target = lastMove && document.elementFromPoint(lastMove.clientX, lastMove.clientY);
    target?.dispatchEvent(new PointerEvent("pointermove", lastMove));
  };
  requestAnimationFrame(() => setTimeout(point));
}

/** @type {(at: Point, content: Child[] | null) => void} */
export const showTooltip = (at, content) => {
  if (!content || menu.isConnected) return hideTooltip();
  tooltip.replaceChildren(...content.flatMap((child) => child || []));
  place(tooltip, at, 14);
};

/** @type {(element: HTMLElement, describe: (event: PointerEvent) => Child[] | null) => void} */
export const onHover = (element, describe) => {
  element.addEventListener("pointermove", (e) => showTooltip(e, e.buttons ? null : describe(e)));
  element.addEventListener("pointerleave", hideTooltip);
  element.addEventListener("blur", hideTooltip);
};

/** @param {(Child[] | false)[]} rows Each a term, and its value. */
export const facts = (rows) =>
  el(
    "dl",
    "facts",
    rows.flatMap((row) => (row ? [el("dt", {}, row[0]), el("dd", {}, row.slice(1))] : [])),
  );

/**
 * A stack, innermost first, with the user's own code standing out.
 * @type {(frames: { name: string, own: boolean }[], most?: number) => HTMLElement}
 */
export const stackList = (frames, most = Infinity) => {
  const items = frames.map(({ name, own }) => el("li", own ? "mine" : "", functionName(name)));
  const cut = (/** @type {number} */ n) => el("li", "", `… ${n} more`);
  // The frames between the leaf and the user's code say least.
  const plumbing = Math.min(frames.findIndex(({ own }) => own) - 3, items.length - most + 1);
  if (plumbing > 1) items.splice(2, plumbing, cut(plumbing));
  if (items.length > most) items.splice(most - 1, Infinity, cut(items.length - most + 1));
  return el("ol", "stack", items);
};

/** @type {HTMLElement | null} */
let opener = null;

function closeMenu() {
  const back = opener;
  opener = null;
  if (!back) return;
  back.focus({ preventScroll: true });
  menu.remove();
}

/** @type {(at: Point, title: Child, items: [string, () => void][]) => void} */
export const showMenu = (at, title, items) => {
  closeMenu();
  hideTooltip();
  const from = document.activeElement;
  const buttons = items.map(([text, act]) =>
    button({ role: "menuitem" }, () => (closeMenu(), act()), text),
  );
  menu.replaceChildren(el("div", "title", title), ...buttons);
  place(menu, at, 2);
  buttons[0].focus();
  opener = from instanceof HTMLElement ? from : document.body;
};

addEventListener("pointerdown", ({ target }) => {
  if (target instanceof Node && !menu.contains(target)) closeMenu();
});
menu.addEventListener("keydown", (event) => {
  const items = [...menu.querySelectorAll("button")];
  const at = items.findIndex((item) => item === document.activeElement);
  if (event.key === "ArrowDown") items[(at + 1) % items.length].focus();
  else if (event.key === "ArrowUp") items.at(at - 1)?.focus();
  else if (event.key === "Escape" || event.key === "Tab") closeMenu();
  else return;
  event.preventDefault();
});
