// Builds elements. Text only ever goes in as text, and the page's policy refuses any other way.

import { splitName, visible } from "./format.js";

/** @typedef {Node | string | false | null | undefined} Child */
/** @typedef {Record<string, string | number | boolean | undefined>} Attributes */
/** @typedef {(pen: CanvasRenderingContext2D, width: number, height: number) => void} Painter */

/**
 * `data-key` names an element whose focus, scrolling and opening outlast a redraw.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes | string} [attributes] Or just its classes.
 * @param {...(Child | Child[])} children
 */
export function el(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  const all = typeof attributes === "string" ? { class: attributes } : attributes;
  for (const [name, value] of Object.entries(all)) {
    if (value === undefined || value === "") continue;
    element.setAttribute(
      name,
      /^(title|aria-label)$/.test(name) ? visible(String(value)) : String(value),
    );
  }
  for (const child of children.flat())
    if (child) element.append(typeof child === "string" ? visible(child) : child);
  return element;
}

/** @type {(attributes: Attributes, act: (event: MouseEvent) => void, ...children: Child[]) => HTMLButtonElement} */
export const button = (attributes, act, ...children) => {
  const element = el("button", { type: "button", ...attributes }, children);
  element.addEventListener("click", act);
  return element;
};

/** @type {(label: string, options: string[][], value: string, choose: (value: string) => void) => HTMLElement} */
export const choice = (label, options, value, choose) => {
  const items = options.map(([key, text]) => new Option(visible(text), key, false, key === value));
  const select = el("select", { "data-key": label, "aria-label": label }, items);
  select.addEventListener("change", () => choose(select.value));
  return el("label", "choice", el("span", {}, label), select);
};

/**
 * Buttons of which one is pressed. Each option is its value, and then its content.
 * @type {(label: string, options: [string, ...Child[]][], value: string | undefined,
 *   choose: (value: string) => void) => HTMLElement}
 */
export const segments = (label, options, value, choose) => {
  const buttons = options.map(([key, ...content]) => {
    const attributes = {
      "aria-pressed": key === value,
      "data-key": `${label.toLowerCase()} ${key}`,
    };
    return button(attributes, () => choose(key), ...content);
  });
  return el("div", { class: "segments", role: "group", "aria-label": label }, buttons);
};

/** @type {(label: string, value: string, type: (text: string) => void) => HTMLElement} */
export const searchBox = (label, value, type) => {
  const names = { placeholder: label, "aria-label": label, "data-key": "search" };
  const input = el("input", { type: "search", spellcheck: false, value, ...names });
  input.addEventListener("input", () => type(input.value));
  return input;
};

/** @type {(title: string, advice: string, ...actions: Child[]) => HTMLElement} */
export const emptyState = (title, advice, ...actions) =>
  el("div", "empty", el("strong", {}, title), el("p", {}, advice), el("div", "actions", actions));

/**
 * A function's name, whose path gives way first when room is short.
 * @param {string} name
 */
export function functionName(name) {
  const [path, own] = splitName(name);
  const parts = [el("span", "path", path), el("span", "own", own)];
  return el("span", { class: "name", title: name, "aria-label": name }, parts);
}

/**
 * A context or a route. Paths differ most at their ends, so their folders give way first.
 * @param {string} name
 * @param {boolean} [isNumbered] Whether it is a thread's or a process's, which ends in a number.
 */
export function longName(name, isNumbered) {
  if (isNumbered) {
    const [, stem, number] = /^(.*?)(\[\d+\]|\d*)$/s.exec(name) ?? [];
    return el("span", "name", el("span", {}, stem), el("span", "key", number));
  }
  const parts = name.split(/(?<= › )/).flatMap((part) => {
    const [, key, folders, end] =
      /^([\w.]*=|[A-Z]+ )?(.{4,}[/\\](?=[^ ])|.{4,}(?=.{24})|)(.*)$/s.exec(part) ?? [];
    return [
      key && el("span", "key", key),
      folders && el("span", "folders", folders),
      el("span", "end", el("bdi", {}, end)),
    ];
  });
  return el("span", { class: "name", title: name, "aria-label": name }, parts);
}

/** @type {WeakMap<Element, Painter>} */
const painters = new WeakMap();

/** @param {HTMLCanvasElement} element */
export function repaint(element, width = element.clientWidth, height = element.clientHeight) {
  if (!width || !height) return;
  element.width = Math.round(width * devicePixelRatio);
  element.height = Math.round(height * devicePixelRatio);
  const pen = element.getContext("2d");
  if (!pen) return;
  pen.scale(element.width / width, element.height / height);
  pen.textBaseline = "middle";
  painters.get(element)?.(pen, width, height);
}

const sizes = new ResizeObserver((entries) => {
  // Asking each canvas for its size would lay the page out once for each.
  for (const { target, contentRect: box } of entries) {
    const element = /** @type {HTMLCanvasElement} */ (target);
    if (target.isConnected) repaint(element, Math.round(box.width), Math.round(box.height));
    else sizes.unobserve(target);
  }
});

/**
 * A canvas that is painted, in CSS pixels, whenever it gets a size.
 * @type {(attributes: Attributes, paint: Painter) => HTMLCanvasElement}
 */
export const canvas = (attributes, paint) => {
  const element = el("canvas", attributes);
  painters.set(element, paint);
  sizes.observe(element);
  return element;
};

/**
 * Where in an element the pointer is. Browsers give moves in fractions of a pixel but clicks in
 * whole ones, so both are floored: a click must act on what the tooltip named.
 * @type {(element: Element, event: MouseEvent) => { x: number, y: number }}
 */
export const pixelIn = (element, { clientX, clientY }) => {
  const { left, top } = element.getBoundingClientRect();
  return { x: Math.floor(clientX) - left, y: Math.floor(clientY) - top };
};

/**
 * As much of the start of `text` as fits, or else of its end. That may be none.
 * @type {(pen: CanvasRenderingContext2D, text: string, width: number, keepsEnd?: boolean) => string}
 */
export const fit = (pen, text, width, keepsEnd) => {
  const whole = pen.measureText(text).width;
  if (whole <= width) return text;
  let length = Math.floor((text.length * width) / whole);
  const part = () =>
    keepsEnd && text.includes("/") ? `…${text.slice(-length)}` : `${text.slice(0, length)}…`;
  while (length > 2 && pen.measureText(part()).width > width) length--;
  return length > 2 ? part() : "";
};

/**
 * Replaces an element's content, keeping the focus, what is open and how far things are scrolled.
 * @type {(parent: HTMLElement, children: Child[]) => void}
 */
export const refill = (parent, children) => {
  const all = (/** @type {string} */ selector) => [...parent.querySelectorAll(selector)];
  const key = (/** @type {Element | null} */ element) => element?.getAttribute("data-key");
  const focused = parent.contains(document.activeElement) ? document.activeElement : null;
  const scrolled = new Map(all(".scroll").map((e) => [key(e), e.scrollTop]));
  const opened = new Map(all("details").map((e) => [key(e), e.hasAttribute("open")]));
  const { scrollY } = window;
  parent.replaceChildren(...children.flatMap((child) => child || []));
  for (const e of all("details"))
    if (opened.has(key(e))) e.toggleAttribute("open", opened.get(key(e)));
  for (const element of all(".scroll")) {
    // A table grows as it is scrolled.
    for (let height = -1; height < element.scrollHeight;) {
      [height, element.scrollTop] = [element.scrollHeight, scrolled.get(key(element)) ?? 0];
      element.dispatchEvent(new Event("scroll"));
    }
  }
  if (scrollY) scrollTo(0, scrollY);
  if (!focused) return;
  const heir = all("[data-key]").find((element) => key(element) === key(focused));
  const next = heir ?? parent.querySelector('[role="tab"][aria-selected="true"]');
  if (!(next instanceof HTMLElement)) return;
  next.focus({ preventScroll: true });
  if (
    next instanceof HTMLInputElement &&
    focused instanceof HTMLInputElement &&
    next.type === "search"
  ) {
    next.setSelectionRange(focused.selectionStart, focused.selectionEnd);
  }
};
