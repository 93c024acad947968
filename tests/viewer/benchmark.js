// Times the report of a folder of logs: node benchmark.js LOGS. `cargo bench` makes the logs.

import assert from "node:assert/strict";
import { statSync } from "node:fs";
import { loadavg } from "node:os";
import { pathToFileURL } from "node:url";
import { drag, json, launch, merge, openPage, painted, rangeFlags, totals } from "./support.js";

const [logs] = process.argv.slice(2);
const report = `${logs}.html`;
const ROUNDS = 5;
let missed = false;

function tell(what, values, unit, limit = Infinity) {
  const median = values.toSorted((a, b) => a - b)[values.length >> 1];
  const worst = values.length > 1 ? `, worst ${Math.max(...values).toFixed(0)}` : "";
  missed ||= median > limit;
  console.log(`${what}: ${median.toFixed(1)} ${unit}${worst}${median > limit ? " MISSED" : ""}`);
}

const began = performance.now();
merge(logs, "-o", report);
tell("writing the report", [(performance.now() - began) / 1000], "s");
tell("size", [statSync(report).size / 1e6], "MB", 10);

const browser = await launch();
const url = pathToFileURL(report).href;
const { page, problems } = await openPage(browser);
// From the start of navigation, or the release of the mouse, until the frame after the redraw.
await page.addInitScript(() => {
  const stop = (since) =>
    requestAnimationFrame(() => setTimeout(() => (window.took = performance.now() - since)));
  new MutationObserver((_, observer) => {
    if (!document.querySelector("header")) return;
    observer.disconnect();
    stop(0);
  }).observe(document, { childList: true, subtree: true });
  addEventListener("pointerup", ({ timeStamp }) => stop(timeStamp), true);
});
const timed = async (act) => {
  const times = [];
  for (let round = 0; round < ROUNDS; round++) {
    await page.evaluate(() => (window.took = 0));
    await act(round);
    times.push(await (await page.waitForFunction(() => window.took)).jsonValue());
  }
  return times;
};

const load = () => page.goto("about:blank").then(() => page.goto(url));
tell("first paint", await timed(load), "ms", 2000);
const overview = page.locator('[data-key="overview"]');
const select = (round) => drag(page, overview, 0.02 + round * 0.03, 0.98 - round * 0.03);
const views = ["findings", "functions", "contexts", "waits", "threads", "processes", "compare"];
for (const state of [
  "view=flame",
  "view=flame&invert=1",
  "group=process",
  ...views.map((name) => `view=${name}`),
]) {
  await page.goto(`${url}#${state}`);
  await painted(page);
  tell(`selecting most of the day (${state})`, await timed(select), "ms", 200);
}
console.log(`load average: ${loadavg()[0].toFixed(1)}`);

// Speed counts only if the answer is right.
assert.equal((await totals(page)).cpu, json("top", logs, ...(await rangeFlags(page))).total);
assert.deepEqual(problems, []);
await browser.close();
process.exitCode = Number(missed);
