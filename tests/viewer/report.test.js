// Drives a report of freshly recorded logs, and checks its figures against the command's.

import assert from "node:assert/strict";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import path from "node:path";
import { after, afterEach, before, test } from "node:test";
import { pathToFileURL } from "node:url";
import * as help from "./support.js";

const { drag, figures, fillAt, hoverFrame, json, merge, painted, pointIn } = help;
const { rangeFlags, rows, stateOf, totals } = help;
const dir = mkdtempSync(path.join(tmpdir(), "sprofile-viewer-"));
const logs = path.join(dir, "logs");
const url = pathToFileURL(path.join(dir, "report.html")).href;
const loadTimes = new Map();
let browser, page, problems, batch;

before(async () => {
  const killed = help.record(logs, "batch", "2", 10_000, 1);
  const finishing = [help.record(logs, "api", "1", 12, 1), help.record(logs, "api", "2", 12, 5)];
  const noteLoad = async (child) => loadTimes.set(child.pid, Number(await help.firstLine(child)));
  batch = killed.pid;
  try {
    const exits = finishing.map((child) => once(child, "exit"));
    await Promise.all([...exits, ...[killed, ...finishing].map(noteLoad)]);
    await help.until(() => top("--service", "batch").total > 0);
  } finally {
    killed.kill("SIGKILL");
  }
  await once(killed, "exit");
  merge(logs, "--no-symbols", "-o", path.join(dir, "report.html"));
  browser = await help.launch();
  ({ page, problems } = await help.openPage(browser));
});
after(async () => {
  await browser?.close();
  rmSync(dir, { recursive: true });
});
afterEach(() => assert.deepEqual(problems.splice(0), []));

const view = (name, ...args) => json(name, logs, "--no-symbols", "-n", "0", ...args);
const top = (...args) => view("top", ...args);
const row = (name, ...args) => top(...args).rows.find((row) => row.name === name);
const press = (name, role = "button") =>
  page.getByRole(role, { name, exact: true }).first().click();
const key = (text) => page.locator(`[data-key^="${text}"]`).first();
const poolTrack = () => page.getByRole("img", { name: "worker-*" }).first();
const sorted = (list) => list.map((item) => JSON.stringify(item)).sort();

/** The 2 s from when a process's worker-1 began to load. At `LOADING` of them, it still waits. */
const loadRange = (pid) => `range=${loadTimes.get(pid)}-${loadTimes.get(pid) + 2000}`;
const LOADING = 0.2;

const open = (state = "view=flame") => help.visit(page, url, state);

/** Checks the header's totals against the command's with these filters. */
async function agrees(...flags) {
  const [{ cpu, ready, wait, wall }, told] = [await totals(page), view("waits", ...flags)];
  assert.ok(wall > 0);
  assert.deepEqual(
    [cpu, ready, wait, wall],
    [told.cpu_ns, told.ready_ns, told.wait_ns, told.wall_ns],
  );
}

test("the overview has the totals, the panics and the abrupt end", async () => {
  await open();
  await agrees();
  await page.mouse.move(...(await pointIn(key("overview"), 0.3)));
  assert.match(await page.getByRole("tooltip").innerText(), /cores[^]*MiB/);
  await press("Processes", "tab");
  const events = await page.locator("aside").innerText();
  assert.match(events, /batch\[\d+\] ended without a clean stop/);
  assert.match(events, /api\[\d+\] panicked: /);
  const told = top("--by", "process").rows.map((row) => row.self.value);
  assert.deepEqual(
    (await rows(page)).map((cells) => cells[2]),
    told,
  );
});

test("dragging selects a range, which Back and its chip undo", async () => {
  await open();
  await drag(page, key("overview"), 0.1, 0.7);
  const wide = await rangeFlags(page);
  await agrees(...wide);
  await painted(page);
  await drag(page, poolTrack(), 0.6, 0.2);
  assert.notDeepEqual(await rangeFlags(page), wide);
  await agrees(...(await rangeFlags(page)));
  await page.goBack();
  await agrees(...wide);
  await page.reload();
  await page.waitForSelector("header");
  await agrees(...wide);
  await key("chip time").click();
  await agrees();
});

test("a lane's names, its contexts and the legend filter everything", async () => {
  await open();
  await key("service api").click();
  await agrees("--service", "api");
  const pid = /\d+/.exec(await key("process ").innerText())[0];
  await key("process ").click();
  await page.getByTitle("Only thread worker-*").click();
  await agrees("--process", pid, "--thread", "worker-*");
  await key("chip thread").click();
  assert.equal(await page.getByTitle("Only thread worker-1").count(), 0);
  await press("Threads of worker-*");
  await page.getByTitle("Only thread worker-1").click();
  await key("wait running").click();
  await agrees("--process", pid, "--thread", "worker-1", "--wait", "running");
  await press("Clear all");
  await agrees();

  await open(`${await stateOf(page)}&${loadRange(Number(pid))}`);
  const lane = page.getByRole("img", { name: "worker-1" });
  await lane.scrollIntoViewIfNeeded();
  await page.mouse.move(...(await pointIn(lane, LOADING, 0.2)));
  assert.match(await page.getByRole("tooltip").innerText(), /sleep[^]*b\.csv[^]*load[^]*job/);
  await page.mouse.click(...(await pointIn(lane, LOADING, 0.55)));
  await key("chip time").click();
  await agrees("--context", "file=b.csv");
});

test("the flame graph shows any measure, zooms, and keeps a function's colour", async () => {
  const colours = [];
  for (const measure of ["wall", "cpu"]) {
    await open();
    await key(`measure ${measure}`).click();
    const [x, y] = await hoverFrame(page, "viewed::job");
    const { inclusive, self } = row("viewed::job", "--measure", measure);
    assert.deepEqual(await figures(page, ".tooltip"), [inclusive.value, self.value]);
    await page.mouse.move(0, 0);
    colours.push(await fillAt(page, [x, y]));
  }
  assert.deepEqual(colours[0], colours[1]);
  const [, y] = await hoverFrame(page, "viewed::parse");
  await page.mouse.down();
  await page.mouse.up();
  await painted(page);
  await page.mouse.move(1330, y);
  assert.match(await page.getByRole("tooltip").innerText(), /^viewed::parse/);
  await press("Zoom out");
  assert.equal((await stateOf(page)).get("zoom"), null);
});

test("the flame graph searches, inverts and groups", async () => {
  await open();
  await page.keyboard.type("/VIEWED::st");
  assert.deepEqual(await figures(page, "output"), [top("--include", "viewed::st").total]);
  await page.getByRole("searchbox").fill("");
  await press("Invert");
  const [hottest] = top().rows;
  await hoverFrame(page, hottest.name);
  assert.deepEqual(await figures(page, ".tooltip"), [hottest.self.value]);
  for (const by of ["context", "thread", "process"]) {
    await page.getByLabel("Group by").selectOption(by);
    await key("flame area").locator("canvas").press("ArrowDown");
    const name = await page.locator(".tooltip .title").innerText();
    const flags = [`--${by}`, name.replace(/<.*/, "*onerror*")];
    assert.deepEqual(await figures(page, ".tooltip"), [top(...flags).total], name);
  }
});

test("a frame's menu focuses on it, hides it or filters it out", async () => {
  const choose = async (item) => {
    await open();
    await page.mouse.click(...(await hoverFrame(page, "viewed::parse")), { button: "right" });
    await press(item, "menuitem");
  };
  await choose("Filter out its stacks");
  await agrees("--exclude", "^viewed::parse$");
  await choose("Focus on it");
  await agrees("--include", "^viewed::parse$");
  await page.locator(".flame canvas").press("ArrowDown");
  assert.match(await page.getByRole("tooltip").innerText(), /^viewed::parse/);
  await choose("Hide the frame");
  await press("Functions", "tab");
  await page.getByRole("searchbox").fill("viewed::");
  const told = top("--hide", "^viewed::parse$").rows.filter(({ name }) =>
    name.includes("viewed::"),
  );
  assert.deepEqual(
    sorted((await rows(page)).map((cells) => [cells[4], cells[0], cells[2]])),
    sorted(told.map(({ name, self, inclusive }) => [name, self.value, inclusive.value])),
  );
});

test("the functions table sorts, and has callers and callees", async () => {
  await open("view=functions");
  assert.equal((await rows(page))[0][0], top().rows[0].self.value);
  await press("Total");
  const descending = (await rows(page)).map((cells) => cells[2]);
  assert.deepEqual(
    descending,
    descending.toSorted((a, b) => b - a),
  );
  await page
    .getByRole("button", { name: /^Total\W*$/ })
    .first()
    .click();
  assert.ok((await rows(page))[0][2] < descending[0]);
  await page.getByRole("searchbox").fill("viewed::parse");
  await key("row viewed::parse").click();
  const whole = row("viewed::parse").inclusive.value;
  assert.deepEqual(await figures(page, '[aria-label="Callers"]'), [whole]);
  const [spun] = await figures(page, '[aria-label="Callees"]');
  assert.equal(spun, row("viewed::spin", "--include", "^viewed::parse$").inclusive.value);
  await key("Callers 0").click();
  assert.match(await page.locator("h2").innerText(), /^viewed::job/);
});

test("the contexts and waits tables agree with the command", async () => {
  await open("view=contexts");
  assert.deepEqual(
    sorted((await rows(page)).map((cells) => cells.slice(0, 4))),
    sorted(
      view("contexts").rows.map(({ contexts, cpu_ns, ready_ns, wait_ns }) => [
        help.nest(contexts),
        ...[cpu_ns, ready_ns, wait_ns],
      ]),
    ),
  );
  await key("row file=a.csv").click();
  await press("Only this context");
  await agrees("--context", "file=a.csv");
  await press("Waits", "tab");
  const told = new Map();
  const waits = view("waits", "--context", "file=a.csv").rows;
  for (const { wait_kind: kind, function: name, wait_ns } of waits) {
    told.set(`${kind} ${name}`, (told.get(`${kind} ${name}`) ?? 0) + wait_ns);
  }
  assert.ok(told.has("lock viewed::store") && told.has("sleep viewed::store"));
  const shown = help.sums(
    (await help.waitRows(page)).map(([, kind, name, ns]) => [[`${kind} ${name}`], ns]),
  );
  assert.deepEqual(new Map(shown), told);
});

test("a click on a lane lists all threads at that instant", async (t) => {
  const server = await help.serve(logs, "--no-symbols");
  t.after(() => page.goto("about:blank").finally(server.stop));
  await help.visit(page, server.url, `service=batch&${loadRange(batch)}`);
  await page.mouse.click(...(await pointIn(poolTrack(), LOADING, 0.2)));
  await help.settled(page);
  const at = new Date(Number((await stateOf(page)).get("at"))).toISOString();
  const lasting = (rows) => rows.filter(([name]) => /^(worker|viewed)/.test(name));
  const shown = await rows(page);
  assert.deepEqual(
    lasting(shown),
    lasting(help.hangRows(view("hang", "--service", "batch", "--at", at))),
  );
  assert.equal(shown.find(([name]) => name.startsWith("worker-1"))[5].split(" ")[0], "file=b.csv");
  await page.getByRole("button", { name: /^worker-0 \d+$/ }).click();
  assert.match(await page.locator("aside .stack").innerText(), /job/);
});

test("a click between pixels acts on what the tooltip named", async () => {
  await open(`service=batch&${loadRange(batch)}`);
  const [x, y] = await pointIn(poolTrack(), LOADING, 0.2);
  await page.mouse.move(Math.floor(x) + 0.95, y);
  const named = await page.locator(".tooltip .title").innerText();
  await page.mouse.down();
  await page.mouse.up();
  const at = new Date(Number((await stateOf(page)).get("at")));
  // The tooltip has fewer digits when the recording is long.
  assert.equal(named, `worker-* at ${at.toISOString().slice(11, 23)}`.slice(0, named.length));
});

test("two ranges that a report has no verdict on are shown as sums", async () => {
  await open("view=compare&service=api&measure=wall");
  const ranges = [];
  for (const [name, from] of [
    ["before", 0.05],
    ["after", 0.3],
  ]) {
    await drag(page, key("overview"), from, from + 0.25);
    ranges.push(top("--service", "api", "-m", "wall", ...(await rangeFlags(page))).total);
    await press(`Use the selection as ${name}`);
  }
  await hoverFrame(page, "all");
  assert.deepEqual(await figures(page, ".tooltip"), ranges);
  assert.match(await page.getByRole("note").innerText(), /cannot work out a verdict/);
  const { before, after } = help.run(await page.locator(".command").innerText(), logs).all.total;
  assert.deepEqual([before, after], ranges);
});

test("the keyboard alone selects, moves between views and opens the menu", async () => {
  await open();
  const tabTo = async (name) => {
    for (let presses = 0; presses < 80; presses++) {
      if ((await page.evaluate(() => document.activeElement.dataset.key)) === name) return;
      await page.keyboard.press("Tab");
    }
    assert.fail(`Tab does not reach ${name}`);
  };
  const type = async (keys) => {
    for (const name of keys.split(" ")) await page.keyboard.press(name).then(() => painted(page));
  };
  await page.reload();
  await page.waitForSelector("header");
  await tabTo("overview");
  await type("+ ArrowLeft");
  await agrees(...(await rangeFlags(page)));
  await type("Escape");
  await tabTo("tab");
  await type("ArrowRight");
  assert.equal((await stateOf(page)).get("view"), "functions");
  await type("ArrowLeft");
  await tabTo("flame");
  await type("ArrowDown ArrowDown Enter");
  const name = (await stateOf(page)).getAll("zoom")[1];
  await type("m ArrowDown Enter");
  assert.deepEqual((await stateOf(page)).getAll("hide"), [name]);
});

test("markup stays text in every view, in both themes, at laptop width", async () => {
  const backgrounds = new Set();
  for (const [at, name] of help.TABS.entries()) {
    await open(`view=${name}&group=context&measure=wall&theme=${at % 2 ? "dark" : "light"}`);
    assert.equal(await page.locator("img, #app script, .row b").count(), 0);
    assert.equal(await page.title(), "api, batch – sprofile");
    assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth));
    backgrounds.add(await page.evaluate(() => getComputedStyle(document.body).backgroundColor));
    if (name === "contexts")
      assert.match(await page.locator("main").innerText(), /<img src=x onerror/);
  }
  assert.equal(backgrounds.size, 2);
  await press("Dark theme");
  assert.equal((await stateOf(page)).get("theme"), "dark");
  await open(`context=${encodeURIComponent("<img src=x>")}&range=9-1&view=flame&at=x&zoom=x`);
  assert.equal(await page.locator("img").count(), 0);
  assert.match(await page.locator(".empty").innerText(), /No cpu samples[^]*Remove a filter/);
  await press("Clear the filters");
  await agrees();
});

test("the page's policy refuses markup and requests", async () => {
  await open();
  await assert.rejects(page.evaluate(() => document.createRange().createContextualFragment("<p>")));
  await assert.rejects(page.evaluate(() => fetch("data:,x")));
  await help.until(() => problems.some((text) => text.includes("connect-src")));
  await painted(page);
  problems.length = 0;
});

test("a request opens as one tree across processes, and filters the rest", async () => {
  const traced = path.join(dir, "traced");
  await once(help.record(traced, "front", "1", 0, 0), "exit");
  merge(traced, "-o", `${traced}.html`);
  await page.goto(pathToFileURL(`${traced}.html`).href);
  await press("Requests", "tab");
  const everything = await totals(page);
  await press("Slowest");
  const [[took, name, processes]] = await rows(page);
  assert.ok(name === "export" && took > 400e6);
  assert.match(processes, /^front\[\d+\] → helper\[\d+\]$/);
  await page.locator("tbody tr").click();
  const id = (await stateOf(page)).get("request");
  const steps = await rows(page);
  const told = ["front", "helper"].map((service) => {
    const times = json("waits", traced, "--request", id, "--service", service);
    return [times.cpu_ns, times.ready_ns, times.wait_ns];
  });
  assert.deepEqual(
    steps.map((cells) => cells.slice(3, 6)),
    told,
  );
  assert.match(steps[1][0], /<img src=x/);
  await key("row 1").click();
  assert.match(await page.locator("aside").innerText(), /parse/);

  const agrees = async (...flags) => {
    const [{ cpu, wall }, told] = [await totals(page), json("waits", traced, ...flags)];
    assert.deepEqual([cpu, wall], [told.cpu_ns, told.wall_ns]);
    assert.ok(wall > 0 && wall < everything.wall);
  };
  await agrees("--request", id);
  await press("Threads", "tab");
  assert.ok((await page.getByRole("note").innerText()).includes(`hang LOGS --request ${id}`));
  await press("Requests", "tab");
  await press("Select its time");
  await press("Processes", "tab");
  await agrees("--request", id, ...(await rangeFlags(page)));
  await key("chip time").click();
  await press("Functions", "tab");
  const [[self]] = await rows(page);
  assert.equal(self, json("top", traced, "--request", id).rows[0].self.value);
  await key("chip request").click();
  assert.deepEqual(await totals(page), everything);

  await page.goto(`${pathToFileURL(`${traced}.html`).href}#request=absent`);
  await page.getByText("Not filtered by this request").waitFor();
});

test("folded stacks open as a flame graph", async () => {
  const folded = path.join(dir, "fleet.folded");
  writeFileSync(folded, "main;parse 1500\nmain;store 500\n");
  merge(folded, "-o", `${folded}.html`);
  await page.goto(pathToFileURL(`${folded}.html`).href);
  await hoverFrame(page, "parse");
  assert.deepEqual(await figures(page, ".tooltip"), [1_500_000, 1_500_000]);
  assert.equal(await page.getByRole("tab").count(), 2);
});
