// `serve`, as logs come, change and go.

import assert from "node:assert/strict";
import { once } from "node:events";
import { cpSync, mkdirSync, rmSync, utimesSync, writeFileSync } from "node:fs";
import path from "node:path";
import { test } from "node:test";
import { dir, open, page, problems, text } from "./known.js";
import * as help from "./support.js";

const { totals, until } = help;

async function serve(t, ...args) {
  const server = await help.serve(...args, "--no-symbols");
  t.after(() => page.goto("about:blank").finally(server.stop));
  return server;
}

/** The browser logs each reply that is an error. */
const expectStatus = (status) =>
  problems.splice(0, Infinity, ...problems.filter((text) => !text.includes(`status of ${status}`)));

test("it waits for logs, and says when they are deleted, emptied and put back", async (t) => {
  const logs = path.join(dir, "coming");
  mkdirSync(logs);
  await page.goto((await serve(t, logs)).url);
  await page.getByText("Waiting for logs").waitFor();
  const putBack = () =>
    cpSync(help.known("jobs"), logs, { recursive: true, preserveTimestamps: true });
  putBack();
  const whole = help.json("top", logs).total;
  await until(async () => (await totals(page)).cpu === whole);

  writeFileSync(path.join(logs, "monday.sprof"), "");
  await page.getByText(/Deleted or emptied.*monday.sprof/).waitFor();
  assert.equal((await totals(page)).cpu, whole / 2);
  for (const name of ["monday", "thursday"]) rmSync(path.join(logs, `${name}.sprof`));
  await page.getByText("Not updated: there are no logs").waitFor();
  putBack();
  await until(async () => !/Not updated|Deleted/.test(await text("#app")));
  assert.equal((await totals(page)).cpu, whole);
  expectStatus(503);
});

test("it follows a folded file", async (t) => {
  const file = path.join(dir, "changing.folded");
  writeFileSync(file, "main;parse 1500\n");
  await open(serve(t, file));
  writeFileSync(file, "main;parse 2500\n");
  await until(async () => (await totals(page)).cpu === 2_500_000);
});

test("an update leaves the page as the user has it, or says that it is paused", async (t) => {
  const logs = path.join(dir, "touched");
  cpSync(help.known("jobs"), logs, { recursive: true });
  cpSync(help.known("service"), logs, { recursive: true });
  const server = await serve(t, logs);
  let stamp = 1;
  const touch = () => utimesSync(path.join(logs, "monday.sprof"), stamp, ++stamp);
  const update = async () => {
    await page.locator("header").evaluate((old) => (old.id = "old"));
    touch();
    await page.locator("#old").waitFor({ state: "detached" });
    await help.settled(page);
  };
  const scrolled = (selector, top) =>
    page.locator(selector).evaluate((e, top) => (top ? (e.scrollTop = top) : 0, e.scrollTop), top);

  await open(server, "view=flame");
  await page.getByLabel("Group by").focus();
  await page.getByLabel("Group by").selectOption("service");
  await help.hoverFrame(page, "all");
  await update();
  await page.getByRole("tooltip").waitFor();

  await open(server, "view=threads");
  await help.allRows(page);
  await scrolled(".table", 3000);
  await update();
  assert.equal(await scrolled(".table"), 3000);

  await page.setViewportSize({ width: 1366, height: 560 });
  t.after(() => page.setViewportSize(help.LAPTOP));
  await open(server, "view=requests&part=slowest");
  await page.locator("tbody tr").first().click();
  await help.settled(page);
  await page.locator("aside summary").first().click();
  const top = await scrolled("aside", 10);
  await update();
  assert.deepEqual(
    [await scrolled("aside"), await page.locator("details[open]").count()],
    [top, 0],
  );
  await page.locator("h2").selectText();
  touch();
  await page.getByText("Paused while text is selected").waitFor();
  assert.match(await page.evaluate(() => String(getSelection())), /GET/);
  await page.evaluate(() => getSelection().removeAllRanges());
  await page.getByText("Paused").waitFor({ state: "detached" });
});

test("it follows a growing log to a kill, in more detail on zoom", async (t) => {
  const growing = path.join(dir, "growing");
  const host = help.record(growing, "live", "1", 10_000, 1);
  t.after(() => host.kill("SIGKILL"));
  await until(() => help.json("top", growing).total > 0);
  await open(serve(t, growing, "--from", "-2s"), "view=flame");
  await page.getByText("Following live logs").waitFor();
  await help.drag(page, page.locator('[data-key="overview"]'), 0.1, 0.3);
  await page.getByText(/gone out of view/).waitFor();
  assert.match(await text(".empty"), /--from -2s/);
  assert.equal(await text(".status"), "Following live logs");
  // It can have been asked for just as it went.
  expectStatus(400);

  // Stopped, it writes no more, so only its lock tells that it has been killed.
  host.kill("SIGSTOP");
  await open(serve(t, growing), "view=processes");
  assert.equal((await help.rows(page))[0].at(-1), "running");
  host.kill("SIGKILL");
  await once(host, "exit");
  await page.getByRole("button", { name: "1 abrupt end" }).waitFor();

  const told = (...flags) => help.json("top", growing, "--no-symbols", ...flags);
  assert.equal((await totals(page)).cpu, told().total);
  // Its ends are on no step of the whole.
  const from = 2 * Math.round(Date.parse(told().scope.time) / 2) + 1001;
  await help.visit(page, page.url().split("#")[0], `view=flame&range=${from}-${from + 502}`);
  assert.match(await text('[data-key^="chip time"]'), /\(502 ms\)/);
  assert.equal((await totals(page)).cpu, told(...(await help.rangeFlags(page))).total);
});
