// Runs the command, records logs, and opens pages in a browser.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync } from "node:fs";
import path from "node:path";
import { createInterface } from "node:readline";
import { chromium } from "playwright-core";

process.env.TZ = "UTC";
const target = process.env.CARGO_TARGET_DIR ?? path.join(import.meta.dirname, "../../target");
delete process.env.DEBUGINFOD_URLS;
const MERGE = process.env.SPROFILE_MERGE ?? path.resolve(target, "debug/sprofile-merge");
const VIEWED = process.env.SPROFILE_VIEWED ?? path.resolve(target, "debug/viewed");

export const LAPTOP = { width: 1366, height: 768 };
export const TABS =
  "findings flame functions contexts waits requests threads processes compare".split(" ");

/** The demo's logs, or some that sprofile-merge/tests/merge/viewer_logs.rs has written. */
export const known = (name) =>
  name === "demo"
    ? path.join(import.meta.dirname, "../../examples/logs")
    : path.resolve(target, "tmp/viewer-logs", name);

/** In pixels: the height of a flame graph's row, and how far to keep from a frame's ends. */
const [ROW, MARGIN] = [20, 5];

export const merge = (...args) =>
  execFileSync(MERGE, args, { encoding: "utf8", stdio: "pipe", maxBuffer: 1 << 28 });

export const json = (...args) => JSON.parse(merge(...args, "--json"));

/** The JSON of a command that the page gives, as a shell reads it. */
export const run = (command, logs) => {
  const script = `${command.replace("sprofile-merge", '"$0"').replace("LOGS", '"$1"')} --json`;
  return JSON.parse(execFileSync("sh", ["-c", script, MERGE, logs], { stdio: "pipe" }));
};

export const record = (dir, service, version, rounds, weight) =>
  spawn(VIEWED, [rounds, weight], {
    env: { SPROFILE_DIR: dir, SPROFILE_SERVICE: service, SPROFILE_TAGS: `version=${version}` },
    stdio: ["ignore", "pipe", "ignore"],
  });

export const firstLine = async (child) => (await once(createInterface(child.stdout), "line"))[0];

export async function serve(...args) {
  const stdio = ["ignore", "pipe", "ignore"];
  const server = spawn(MERGE, ["serve", "--no-open", ...args], { stdio });
  const url = await firstLine(server);
  return { url, stop: () => server.kill() };
}

/** Waits until `check` neither throws nor gives a false value. */
export async function until(check) {
  for (const deadline = Date.now() + 60_000; ;) {
    try {
      const found = await check();
      assert.ok(found, `still false: ${check}`);
      return found;
    } catch (error) {
      if (Date.now() > deadline) throw error;
    }
    await new Promise((resolve) => setTimeout(resolve, 200));
  }
}

const find = (program) =>
  process.env.PATH.split(path.delimiter)
    .map((dir) => path.join(dir, program))
    .find(existsSync);

export const launch = () =>
  chromium.launch({
    executablePath: process.env.CHROMIUM ?? find("chromium"),
    args: ["--disable-gpu"],
  });

/** Its pages take the calls in this file that need no locator. */
export async function launchFirefox() {
  const { launch } = await import("puppeteer-core");
  // Puppeteer turns off updates, telemetry and the like. This keeps what is left on this machine.
  const extraPrefsFirefox = { "network.dns.disabled": true, "network.proxy.type": 0 };
  const executablePath = process.env.FIREFOX ?? find("firefox-esr");
  return launch({ browser: "firefox", executablePath, defaultViewport: LAPTOP, extraPrefsFirefox });
}

/** A laptop's page, and a list of its console errors and of requests that are not for its own address. */
export async function openPage(browser) {
  const page = await browser.newPage({ viewport: LAPTOP, timezoneId: "UTC" });
  const problems = [];
  page.on("pageerror", (error) => problems.push(error.stack));
  page.on("console", (message) => problems.push(message.text()));
  page.on("dialog", (dialog) => problems.push(dialog.message()));
  page.on("request", (request) => {
    const isOwn =
      request.isNavigationRequest() || request.url().startsWith(page.url().split("#")[0]);
    if (!isOwn) problems.push(request.url());
  });
  return { page, problems };
}

export const painted = (page) =>
  page.evaluate(() => new Promise((done) => requestAnimationFrame(() => setTimeout(done))));

/** Waits until the page has all that it has sent for, and has painted it. */
export const settled = (page) =>
  page.evaluate(async () => {
    const frame = () => new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
    while (!document.querySelector('#app[aria-busy="false"]')) await frame();
    await frame();
  });

/** Goes to a state of a page, which is loaded only if it is not open already. */
export async function visit(page, url, state) {
  await page.mouse.move(0, 0);
  if (page.url().split("#")[0] !== url) await page.goto(`${url}#${state}`);
  else {
    await page.evaluate((state) => {
      history.pushState(null, "", `#${state}`);
      dispatchEvent(new PopStateEvent("popstate"));
    }, String(state));
  }
  await settled(page);
}

/** Asks the page, since `page.url()` is a copy that may lag behind the input just sent. */
export const stateOf = async (page) =>
  new URLSearchParams(await page.evaluate(() => location.hash.slice(1)));

/** The exact figures in the elements under a selector. */
export const figures = (page, selector) =>
  page.$$eval(`${selector} data`, (all) => all.map((data) => Number(data.value)));

/** The totals in the header, by measure. */
export const totals = async (page) =>
  Object.fromEntries(
    await page.$$eval("header .segments button", (all) =>
      all.map((b) => [b.dataset.key.split(" ")[1], Number(b.querySelector("data").value)]),
    ),
  );

/** Each row of the table, as its cells' exact figures or else their text. */
export const rows = (page) =>
  page.$$eval("tbody tr", (all) =>
    all.map((row) =>
      [...row.cells].map((cell) => {
        const data = cell.querySelector("data");
        return data ? Number(data.value) : cell.textContent;
      }),
    ),
  );

/** The same, with those that are not shown at first. */
export async function allRows(page) {
  await page.evaluate(() => {
    for (let more; (more = document.querySelector(".more:not([hidden])"));) more.click();
  });
  return rows(page);
}

/** As the page shows it, with the one invisible character that the tests use spelled out. */
export const nest = (contexts) => contexts.join(" › ").replace("\u202e", "\\u{202e}");

/** Adds up pairs of some names and a value, into the names and then their sum. */
export function sums(pairs) {
  const all = new Map();
  for (const [names, value] of pairs) {
    const key = JSON.stringify(names);
    all.set(key, value + (all.get(key) ?? 0));
  }
  return [...all].map(([key, sum]) => [...JSON.parse(key), sum]);
}

/** Whether idle, the kind, the function and the time of threads' waits, on the page. */
export async function waitRows(page) {
  const found = [];
  for (const part of ["waits", "idle"]) {
    const press = (all) => all.filter((button) => (button.click(), true)).length;
    if (!(await page.$$eval(`[data-key="waits of ${part}"]`, press))) continue;
    found.push(
      ...(await allRows(page)).map((cells) => [part === "idle", cells[2], cells[3], cells[0]]),
    );
  }
  return found;
}

/** The same from `waits --json`. */
export const toldWaits = ({ rows }) =>
  sums(rows.map((row) => [[row.idle, row.wait_kind, row.function], row.wait_ns]));

/** The rows of one process's tasks that are idle, or that are not. */
const taskRows = ({ process, task_groups }, isIdle) =>
  task_groups
    .filter(({ state }) => (state === "idle") === isIdle)
    .flatMap(({ state, await_kind, span, function: name, tasks }) =>
      tasks.map(({ count, request_name, age_ns, contexts }) => [
        `${count.toLocaleString("en")} ${state} task${count === 1 ? "" : "s"}${request_name ? ` of ${request_name}` : ""}`,
        process,
        await_kind,
        age_ns,
        span && name ? `${span} (in ${name})` : (span ?? name ?? "[no stack]"),
        nest(contexts),
      ]),
    );

/** The rows that the Threads tab should have, from `hang --json`. */
export const hangRows = ({ processes }) =>
  processes.flatMap((it) => [...taskRows(it, false), ...threadRows(it), ...taskRows(it, true)]);

const threadRows = ({ process, groups }) =>
  groups.flatMap((group) =>
    group.threads.map(({ thread, tid, stuck_ns, contexts }) => [
      `${thread} ${tid}`,
      process,
      group.wait_kind ?? group.state,
      stuck_ns ?? 0,
      group.function,
      nest(contexts),
    ]),
  );

/** What reaches past the window's right edge, or leaves a table's main column no room. */
export const overflowing = (page) =>
  page.$$eval("header > *, nav > *, .tools > *, main, table, aside, td.main", (all) =>
    all
      .filter(
        (e) =>
          e.getBoundingClientRect().right > innerWidth || (e.matches("td") && e.offsetWidth < 100),
      )
      .map((e) => e.textContent.slice(0, 40)),
  );

/** A point at some fractions of an element's width and height. */
export async function pointIn(locator, x, y = 0.5) {
  const box = await locator.boundingBox();
  return [box.x + box.width * x, box.y + box.height * y];
}

export async function drag(page, locator, from, to) {
  await page.mouse.move(...(await pointIn(locator, from, 0.3)));
  await page.mouse.down();
  await page.mouse.move(...(await pointIn(locator, to, 0.3)), { steps: 2 });
  await page.mouse.up();
}

/** The command's flags for the range that the page has selected. */
export async function rangeFlags(page) {
  const ends = (await stateOf(page)).get("range").split("-");
  const [from, to] = ends.map((ms) => new Date(Number(ms)).toISOString());
  return ["--from", from, "--to", to];
}

/**
 * Points at the flame graph, ever more finely, until the tooltip names a frame. Where frames lie
 * differs with each recording, so the point is kept clear of the frame's ends and their outline.
 */
export async function hoverFrame(page, name) {
  await painted(page);
  const box = await page.locator(".flame canvas").boundingBox();
  const title = () => document.querySelector(".tooltip .title")?.firstChild.textContent;
  const names = async (x, y) => {
    await page.mouse.move(x, y);
    return (await page.evaluate(title)) === name;
  };
  for (let step = box.width; step > 4 * MARGIN; step /= 2) {
    for (let x = box.x + step / 2; x < box.x + box.width; x += step) {
      for (let y = box.y + ROW / 2; y < box.y + box.height; y += ROW) {
        if (!(await names(x, y))) continue;
        const inside = (await names(x - MARGIN, y)) && (await names(x + MARGIN, y));
        if (inside && (await names(x, y))) return [x, y];
      }
    }
  }
  assert.fail(`no frame ${name}`);
}

/** The fill of the frame at a point: the commonest colour there, as any one pixel may be text. */
export const fillAt = (page, [x, y]) =>
  page.evaluate(
    ([x, y, height]) => {
      const canvas = document.elementFromPoint(x, y);
      const { left, top } = canvas.getBoundingClientRect();
      const copy = new OffscreenCanvas(5, height).getContext("2d");
      copy.drawImage(canvas, Math.round(left - x + 2), Math.round(top - y + height / 2));
      const { data } = copy.getImageData(0, 0, 5, height);
      const pixels = [...new Uint32Array(data.buffer)];
      const counts = pixels.map((pixel) => pixels.filter((other) => other === pixel).length);
      const at = 4 * counts.indexOf(Math.max(...counts));
      return [...data.slice(at, at + 4)];
    },
    [x, y, ROW],
  );
