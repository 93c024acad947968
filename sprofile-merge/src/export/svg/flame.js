// @ts-check
// Zoom and search for a flame graph. Without scripts the picture still reads.
"use strict";

/** @param {string} id */
const byId = (id) => /** @type {SVGElement} */ (document.querySelector(`#${id}`));

const boxes = Array.from(byId("boxes").children, (child) => {
  const element = /** @type {SVGElement} */ (child);
  const [title, rect, label] = element.children;
  const [left, width, depth] = (element.dataset.at ?? "").split(" ").map(Number);
  const tip = title.textContent ?? "";
  const name = tip.slice(0, tip.lastIndexOf("\n"));
  const short = element.dataset.short ?? name;
  return { element, rect, label, left, width, depth, tip, name, short };
});
let focused = boxes[0];

function draw() {
  const pixels = document.documentElement.getBoundingClientRect().width * 0.98;
  for (const box of boxes) {
    const from = Math.max(0, (box.left - focused.left) / focused.width);
    const to = Math.min(1, (box.left + box.width - focused.left) / focused.width);
    box.element.style.display = to > from ? "" : "none";
    if (to <= from) continue;
    box.element.classList.toggle("caller", box.depth < focused.depth);
    box.rect.setAttribute("x", `${from * 100}%`);
    box.rect.setAttribute("width", `${(to - from) * 100}%`);
    box.label.setAttribute("x", `${from * 100}%`);
    const room = Math.floor(((to - from) * pixels - 6) / 7.25);
    box.label.textContent = fit(box.name.length <= room ? box.name : box.short, room);
  }
}

/**
 * Keeps the end of a name, which says most.
 * @param {string} name
 * @param {number} room
 */
function fit(name, room) {
  if (room < 3) return "";
  const letters = Array.from(name);
  return letters.length <= room ? name : `…${letters.slice(1 - room).join("")}`;
}

/** @param {string} text */
function search(text) {
  let [total, end] = [0, 0];
  for (const box of boxes) {
    const found = text !== "" && box.name.toLowerCase().includes(text.toLowerCase());
    box.element.classList.toggle("missed", text !== "" && !found);
    // Boxes come callers first, so one that starts before `end` is already counted.
    if (found && box.left >= end) [total, end] = [total + box.width, box.left + box.width];
  }
  const share = ((100 * total) / boxes[0].width).toFixed(1);
  byId("search").textContent = text === "" ? "Search (/)" : `${share}% of the width has ${text}`;
}

const ask = () => search(prompt("Show names that contain") ?? "");

for (const box of boxes) {
  box.element.addEventListener("click", () => {
    focused = box;
    draw();
  });
  box.element.addEventListener("mouseover", () => {
    byId("detail").textContent = box.tip.split("\n").reverse().join("  ");
  });
}
byId("search").addEventListener("click", ask);
addEventListener("resize", draw);
addEventListener("keydown", (event) => {
  if (event.key === "/") {
    event.preventDefault();
    ask();
  } else if (event.key === "Escape") {
    focused = boxes[0];
    search("");
    draw();
  }
});
search("");
draw();
