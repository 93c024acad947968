// Runs the command, records logs, and opens pages in Chromium.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync } from "node:fs";
import path from "node:path";
import { createInterface } from "node:readline";
import { chromium } from "playwright-core";

const target = process.env.CARGO_TARGET_DIR ?? path.join(import.meta.dirname, "../../target");
const MERGE = process.env.SPROFILE_MERGE ?? path.resolve(target, "debug/sprofile-merge");
const VIEWED = process.env.SPROFILE_VIEWED ?? path.resolve(target, "debug/viewed");

/** In pixels: the height of a flame graph's row, and how far to keep from a frame's ends. */
const [ROW, MARGIN] = [20, 5];

export const merge = (...args) =>
  execFileSync(MERGE, args, { encoding: "utf8", stdio: "pipe", maxBuffer: 1 << 28 });

export const json = (...args) => JSON.parse(merge(...args, "--json"));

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

export function launch() {
  const onPath = process.env.PATH.split(path.delimiter).map((dir) => path.join(dir, "chromium"));
  const executablePath = process.env.CHROMIUM ?? onPath.find(existsSync);
  return chromium.launch({ executablePath, args: ["--disable-gpu"] });
}

/** A laptop's page, and a list of its console errors and of requests that are not under `base`. */
export async function openPage(browser, base) {
  const page = await browser.newPage({ viewport: { width: 1366, height: 768 }, timezoneId: "UTC" });
  const problems = [];
  page.on("pageerror", (error) => problems.push(error.stack));
  page.on("console", (message) => problems.push(message.text()));
  page.on("dialog", (dialog) => problems.push(dialog.message()));
  page.on("request", (request) => request.url().startsWith(base) || problems.push(request.url()));
  return { page, problems };
}

export const painted = (page) =>
  page.evaluate(() => new Promise((done) => requestAnimationFrame(() => setTimeout(done))));

/** Asks the page, since `page.url()` is a copy that may lag behind the input just sent. */
export const stateOf = async (page) =>
  new URLSearchParams(await page.evaluate(() => location.hash.slice(1)));

/** The exact figures in the elements under a selector. */
export const figures = (page, selector) =>
  page.$$eval(`${selector} data`, (all) => all.map((data) => Number(data.value)));

/** The totals in the header, by measure. */
export const totals = async (page) =>
  Object.fromEntries(
    await page.$$eval(".segments button", (all) =>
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
