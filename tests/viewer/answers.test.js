// The page's conclusions are the command's, in a report and when served.

import assert from "node:assert/strict";
import { test } from "node:test";
import { open, page, pick, press, report, served, text, view } from "./known.js";
import * as help from "./support.js";

const { figures, rows, stateOf, totals } = help;
const MS = 1e6;
const both = (name, check) => {
  test(`${name}, in a report`, () => check(report));
  test(`${name}, when served`, () => check(served));
};
const sorted = (list) => list.map((item) => JSON.stringify(item)).sort();

test("the page opens on the summary's findings, and each leads to its evidence", async () => {
  const { findings } = help.json(help.known("demo"), "--no-symbols");
  const follow = async (kind, pattern = /./) => {
    await open(report("demo"));
    const at = findings.findIndex((it) => it.kind === kind && pattern.test(it.text));
    await page.getByRole("button", { name: "Show", exact: true }).nth(at).click();
    return findings[at];
  };
  await open(report("demo"));
  const shown = await page.locator(".findings li p").allInnerTexts();
  assert.deepEqual(
    shown,
    findings.map(({ text }) => text),
  );

  await follow("abrupt_end");
  assert.deepEqual(
    (await rows(page)).map((cells) => cells[0]),
    ["demo 25557"],
  );
  const wait = await follow("long_wait", /on a file/);
  const [[time, , kind, name]] = await rows(page);
  assert.deepEqual([Math.round(time / 1e7), kind, name], [373, "file", wait.function]);
  const costly = await follow("costly_context");
  assert.equal((await totals(page)).cpu, costly.cpu_ns);
  const [from, to] = (await stateOf(page)).get("range").split("-");
  assert.ok(to - from < 1000, "the range is that input's");
});

both("a selection's findings are the command's, or it says how to get them", async (source) => {
  await open(source("jobs"), "context=file=a.csv");
  const told = help.json(help.known("jobs"), "--no-symbols", "--nest", "file=a.csv").findings;
  const shown = await page.locator(".findings li p").allInnerTexts();
  if (source === served)
    return assert.deepEqual(
      shown,
      told.map(({ text }) => text),
    );
  assert.match(await text(".notice"), /cannot work out[^]*whole report[^]*--nest file=a.csv/);
});

test("a nested context selects only its own row", async () => {
  await open(report("jobs"), "view=contexts");
  await pick("file=b.csv › stage=parse");
  await press("Only this context");
  assert.equal((await totals(page)).cpu, 2 * 70 * MS);
});

both("the threads are as `hang` has them, days apart and with a frame hidden", async (source) => {
  for (const [state, flags] of [
    ["", []],
    ["hide=job::fetch", ["--hide", "^job::fetch$"]],
  ]) {
    await open(source("jobs"), `view=threads&${state}`);
    const shown = await help.allRows(page);
    assert.equal(shown.length, 2 * 87);
    assert.deepEqual(shown, help.hangRows(view("hang", "jobs", ...flags)));
    assert.equal(
      shown.find(([name]) => name === "main 100")[4],
      state ? "job::load" : "job::fetch",
    );
  }
});

test("a thinned report has every thread", async () => {
  await open(report("jobs", "--process", "100", "--max-size", "1MB"), "view=threads");
  assert.match(await text(".filters"), /thinned/);
  assert.deepEqual(
    await help.allRows(page),
    help.hangRows(view("hang", "jobs", "--process", "100")),
  );
});

test("the moment of a report's heap does not move its threads", async () => {
  await open(report("leak", "-m", "live", "--at", "peak"), "view=threads");
  assert.deepEqual(await rows(page), help.hangRows(view("hang", "leak")));
});

both("the slider chooses an instant", async (source) => {
  await open(source("demo"), "view=threads");
  await page.getByRole("slider").click();
  await help.settled(page);
  await page.keyboard.press("ArrowLeft");
  await help.settled(page);
  const chosen = new Date(Number((await stateOf(page)).get("at"))).toISOString();
  const [time] = /[\d:]{8}\.\d{3}/.exec(await text(".tools b"));
  const shown = `${chosen.slice(0, 11)}${time}Z`;
  assert.deepEqual(await rows(page), help.hangRows(view("hang", "demo", "--at", shown)));
  assert.ok((await text(".command")).includes(`--at ${chosen}`));
  if (shown !== chosen) assert.match(await text(".notice"), /the nearest that it has/);
  assert.ok(Math.abs(Date.parse(shown) - Date.parse(chosen)) <= (source === served ? 0 : 100));
});

both("idle threads are apart, and a row of waits is its flame graph", async (source) => {
  await open(source("jobs"), "view=waits");
  const told = view("waits", "jobs");
  assert.deepEqual(sorted(await help.waitRows(page)), sorted(help.toldWaits(told)));
  assert.ok(told.rows.some((row) => row.idle && row.function === "job::pool"));
  await press(/^Threads \d|^Threads\d/);
  assert.ok((await rows(page)).every((cells) => cells[3] !== "job::pool"));
  await pick("waits pipe job::load");
  await press("Show in the flame graph");
  await help.hoverFrame(page, "all");
  assert.deepEqual(await figures(page, ".tooltip"), [6 * 300 * MS]);
});

test("a hidden frame is blamed for nothing", async () => {
  await open(report("jobs"), "view=waits&hide=job::fetch");
  const told = help.toldWaits(view("waits", "jobs", "--hide", "^job::fetch$"));
  assert.deepEqual(sorted(await help.waitRows(page)), sorted(told));
  await open(report("jobs"), "view=contexts&measure=wall&pick=retry&hide=job::fetch");
  assert.match(await text('[aria-label="Wall by function"]'), /load/);
});

both("the waker of a wait is one click away", async (source) => {
  await open(source("jobs"), "view=waits");
  await pick("waits lock job::store");
  assert.match(await text('[aria-label="Wakers"]'), /rewrite/);
  await page.locator('[aria-label="Wakers"] summary').click();
  assert.match(await text('[aria-label="Wakers"]'), /compactor[^]*compact/);
  await press("Show that thread");
  assert.equal((await totals(page)).cpu, 30 * MS);
});

test("a mark leads to its process from any selection, and another can be added", async () => {
  await open(report("demo"), "view=processes");
  await press(/25548/, "cell");
  await press(/25554/, "cell");
  assert.equal(
    (await totals(page)).cpu,
    view("top", "demo", "--process", "25548", "--process", "25554").total,
  );
  await press("1 abrupt end");
  assert.match(await text("aside"), /\[25557\] ended without a clean stop/);
  await page.getByRole("combobox", { name: "Add" }).selectOption("sales-report[25549]");
  assert.equal(
    (await totals(page)).cpu,
    view("top", "demo", "--process", "25557", "--process", "25549").total,
  );
});

test("the page opens grouped as --by says", async () => {
  for (const by of ["wait", "pool", "context:stage", "tag:night,state,context"]) {
    await open(report("jobs", "--by", by, "-m", "wall"));
    const { group, self } = view("top", "jobs", "--by", by, "-m", "wall").rows[0];
    await page.evaluate((names) => {
      location.hash = new URLSearchParams(names.map((name) => ["zoom", name]));
    }, group);
    await help.settled(page);
    await page.locator(".flame canvas").press("ArrowLeft");
    assert.deepEqual(
      [await text(".tooltip .title"), await figures(page, ".tooltip")],
      [group.at(-1), [self.value]],
    );
  }
});

both("two versions compare as `diff` has them", async (source) => {
  await open(source("versions"), "view=compare&compare=version");
  const told = view("diff", "versions", "--before", "version=1.9", "--after", "version=1.10");
  assert.match(await text("h2"), /\(~\+13%\)/);
  assert.equal(await text(".verdict"), told.verdict);
  assert.match(await text('[aria-label="Grew"]'), /^GREW\s+job::\s*validate\s+\+1300%\s+1.30 s$/);
  assert.match(await text('[aria-label="Shrank"]'), /None/);
  const colour = async (name) => help.fillAt(page, await help.hoverFrame(page, name));
  const [[red, , blue], grey] = [await colour("job::validate"), await colour("job::decode")];
  assert.ok(red > blue + 20 && Math.abs(grey[0] - grey[2]) < 10, "only what grew is red");

  await open(source("versions"), "view=compare&compare=version&tag=x=y");
  assert.match(await text(".empty"), /^No data/);
  const run = help.json("info", help.known("versions")).runs[0].run_id;
  await open(source("versions"), `view=compare&compare=version&process=${run}`);
  assert.match(await text(".empty"), /^No data/);
});

both("two ranges of a leak compare on the live heap", async (source) => {
  await open(source("leak"), "view=compare&measure=live");
  assert.match(await text("h2"), /\(\+[78]\d%\)/);
  const from = Date.parse(view("top", "leak").scope.time);
  await open(source("leak"), `view=compare&measure=live&before=${from}-${from + 1000}`);
  const told = help.run(await text(".command"), help.known("leak"));
  if (source === served) assert.equal(await text(".verdict"), told.verdict);
  else assert.match(await text("main"), /cannot work out what changed[^]*--before/);
  assert.ok(told.all.total.after > told.all.total.before);
});

both("a drag over a route's spike shows what its requests were doing", async (source) => {
  await open(source("service"), "service=front");
  const chart = page.getByRole("img", { name: "Requests of GET /cart" });
  await page.mouse.move(...(await help.pointIn(chart, 6.5 / 12)));
  assert.match(await text(".tooltip"), /40 requests[^]*Failed\s+1[^]*p99\s+8\d\d ms/);
  await help.drag(page, chart, 6 / 12, 7 / 12);
  await help.settled(page);
  const flags = ["--service", "front", ...(await help.rangeFlags(page))];
  const { total } = view("top", "service", "-m", "awaiting", "--request", "GET /cart", ...flags);
  assert.equal((await totals(page)).awaiting, total);
  assert.match(await text('[aria-label="What they were doing"]'), /semaphore[^]*checkout/);
  if (source === report) return assert.match(await text(".notice"), /of all the logs/);
  const told = view("requests", "service", ...flags).names.find(
    (row) => row.request_name === "GET /cart",
  );
  const shown = (await rows(page)).find(([name]) => name === "GET /cart");
  assert.deepEqual(shown.slice(2, 7), [told.count, 1, told.p50_ns, told.p90_ns, told.p99_ns]);
});

test("a request is found by any form of its id, and is pending within its length", async () => {
  const id = "4bf92f3577b34da6a3ce929d0e0e4736";
  await open(report("service"), "view=requests");
  for (const search of [
    `00-${id}-00f067aa0ba902b7-01`,
    id.toUpperCase(),
    ` ${id.slice(0, 12)} `,
    "/STOCK",
  ]) {
    await page.getByRole("searchbox").fill(search);
    const [cells] = await rows(page);
    assert.deepEqual([cells[0], cells[1], cells.at(-1)], [839 * MS, "GET /cart", 839 * MS], search);
  }
  await page.getByRole("searchbox").fill("abcdef123456");
  assert.match(await text(".empty"), /No sampled request has that id/);
});

test("an empty view names its cause", async () => {
  for (const [flags, state, cause] of [
    [["-m", "alloc"], "view=flame", /global_allocator/],
    [["-m", "awaiting"], "view=functions", /ServerLayer/],
    [[], "view=requests", /These logs have no requests/],
    [[], "view=flame&thread=none", /pass these filters/],
    [["--thread", "poller"], "view=contexts", /No contexts pass --thread poller/],
    [["--service", "none"], "view=flame", /no service matches none/],
  ]) {
    await open(report("jobs", ...flags), state);
    assert.match(await text(".empty"), cause);
  }
});

test("a narrow window needs no sideways scrolling, and paths show their ends", async (t) => {
  t.after(() => page.setViewportSize(help.LAPTOP));
  for (const width of [640, 1280]) {
    await page.setViewportSize({ width, height: 800 });
    for (const name of ["service", "jobs"]) {
      for (const tab of help.TABS.toReversed()) {
        await open(report(name), `view=${tab}&measure=wall`);
        assert.deepEqual(await help.overflowing(page), [], `${tab} at ${width}`);
      }
    }
    await open(report("jobs"), "view=contexts&measure=wall");
    const ends = await page.$$eval("tbody .end", (all) =>
      all
        .filter(
          (end) =>
            end.scrollWidth <= end.clientWidth &&
            end.getBoundingClientRect().right <= end.closest("td").getBoundingClientRect().right,
        )
        .map((end) => end.textContent),
    );
    assert.ok(ends.includes("north.csv") && ends.includes("south.csv"), `${ends} at ${width}`);
  }
});
