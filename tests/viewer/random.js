// Makes seeded selections over varied logs, and compares each tab with that view's `--json`.
// Usage: node random.js chromium|firefox ROUNDS [SEED [LOGS...]]

import assert from "node:assert/strict";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import path from "node:path";
import { pathToFileURL } from "node:url";
import * as help from "./support.js";

const [engine, rounds, seed = "1", ...given] = process.argv.slice(2);
const sets = given.length ? given : ["jobs", "service", "leak", "demo", "versions"].map(help.known);

let state = Number(seed);
/** Mulberry32. */
function random() {
  let x = (state = (state + 0x6d2b79f5) | 0);
  x = Math.imul(x ^ (x >>> 15), x | 1);
  x ^= x + Math.imul(x ^ (x >>> 7), x | 61);
  return ((x ^ (x >>> 14)) >>> 0) / 2 ** 32;
}
const any = (list) => list[Math.floor(random() * list.length)];
const sorted = (list) => list.map((item) => JSON.stringify(item)).sort();
const exactly = (name) => `^${name.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")}$`;

/** Each filter's name on the page, its option, and the values that the logs have. */
function choices(view) {
  const measures = ["wall", "awaiting"];
  const by = (...flags) => measures.flatMap((measure) => view("top", "-m", measure, ...flags).rows);
  const groups = by("--by", "service,pool,state,wait,request-name,context").map((row) => row.group);
  const column = (at) => groups.map((group) => group[at]);
  const sites = view("waits").rows.map((row) => row.function);
  // The page's filters see the frames that it shows, and not the hidden boilerplate among them.
  const names = by()
    .map((row) => row.name)
    .filter((name) => !/^[[<_]|^(std|core|tokio|sprofile)::/.test(name));
  const { runs: processes } = view("info");
  const filters = [
    ["service", "service", column(0)],
    ["thread", "thread", column(1)],
    ["state", "state", column(2)],
    ["wait", "wait", column(3)],
    ["route", "request", column(4).filter((name) => name !== "[no request]")],
    ["context", "nest", groups.map((group) => group.slice(5, 6 + (group.length % 2)).join(" > "))],
    ["process", "process", processes.map((process) => process.run_id)],
    ["site", "site", sites],
    ...["include", "exclude", "hide"].map((option) => [option, option, names]),
  ];
  return { processes, filters: filters.filter(([, , values]) => values.length) };
}

/** Up to two filters of up to two values each, and half the time a range. */
function select({ processes, filters }) {
  const [pairs, flags] = [[], []];
  for (let left = any([0, 1, 1, 2]); left > 0; left--) {
    const [name, option, values] = any(filters);
    for (const value of new Set([any(values), ...(random() < 0.3 ? [any(values)] : [])])) {
      if (pairs.some((pair) => String(pair) === `${name},${value}`)) continue;
      pairs.push([name, value]);
      flags.push(
        `--${option}=${["include", "exclude", "hide"].includes(name) ? exactly(value) : value}`,
      );
    }
  }
  if (random() < 0.5) {
    const [start, end] = [any(processes)].flatMap((it) => [it.time, it.end_time].map(Date.parse));
    const [from, to] = [random(), random()]
      .sort()
      .map((part) => Math.round(start + part * (end - start)));
    pairs.push(["range", `${from}-${to + 1}`]);
  }
  return { pairs, flags };
}

const texts = (page, selector) => page.$$eval(selector, (all) => all.map((e) => e.textContent));

/** Whether the page says that it has no answer. Only a report may, and it must give the command. */
async function declines(page, isServed) {
  const said = (await texts(page, ".notice")).find((text) =>
    /cannot work out|did not give/.test(text),
  );
  assert.ok(!said || (!isServed && said.includes("sprofile-merge")), said);
  return !!said;
}

/** Each compares what the page shows with the command's answer, and says whether it had one. */
const TABS = {
  async functions({ page, view, measure }) {
    const told = view("top", "-m", measure);
    assert.equal((await help.totals(page))[measure], told.total);
    const shown = (await help.allRows(page)).map((cells) => [cells[4], cells[0], cells[2]]);
    assert.deepEqual(
      sorted(shown),
      sorted(told.rows.map((row) => [row.name, row.self.value, row.inclusive.value])),
    );
  },
  async contexts({ page, view, measure }) {
    const heads = await texts(page, "th");
    if (!heads.length) return false;
    const at = heads.findIndex((head) => head.toLowerCase() === measure);
    const shown = (await help.allRows(page)).map((cells) => [cells[0], cells[at]]);
    const field = `${measure}_${["alloc", "live"].includes(measure) ? "bytes" : "ns"}`;
    const told = view("contexts", "-m", measure).rows.map((row) => [
      help.nest(row.contexts),
      row[field],
    ]);
    // The command has no rows where no sample has a context.
    const some = (rows) =>
      sorted(rows.filter(([name, value]) => value && (told.length || name !== "[no context]")));
    assert.deepEqual(some(shown), some(told));
  },
  async waits({ page, view }) {
    const isApart = (await texts(page, ".tools")).some((text) =>
      text.includes("Idleness is as judged"),
    );
    const [shown, told] = [await help.waitRows(page), help.toldWaits(view("waits"))];
    const merged = (rows) => help.sums(rows.map(([, kind, name, value]) => [[kind, name], value]));
    assert.deepEqual(...[shown, told].map((rows) => sorted(isApart ? merged(rows) : rows)));
  },
  async processes({ page, view, measure }) {
    const at = (await texts(page, "th")).findIndex((head) => head.toLowerCase() === measure);
    const chosen = await page.$$eval("tbody tr", (all) =>
      all.map((row) => row.ariaCurrent === "true"),
    );
    const isChosen = (await help.stateOf(page)).has("process");
    const shown = (await help.rows(page))
      .filter((_, at) => !isChosen || chosen[at])
      .map((cells) => cells[at]);
    const told = view("top", "-m", measure, "--by", "process").rows.map((row) => row.self.value);
    assert.deepEqual(sorted(shown.filter(Boolean)), sorted(told));
  },
  async threads({ page, view, isServed }) {
    if (await declines(page, isServed)) return false;
    assert.deepEqual(sorted(await help.allRows(page)), sorted(help.hangRows(view("hang"))));
  },
  async findings({ page, view, isServed }) {
    if (await declines(page, isServed)) return false;
    assert.deepEqual(
      await texts(page, ".findings li p"),
      view().findings.map(({ text }) => text),
    );
  },
  async requests({ page, view, flags, isServed }) {
    if ((await declines(page, isServed)) || flags.some((flag) => flag.startsWith("--request")))
      return false;
    const row = (it) =>
      [
        it.request_name,
        it.service,
        it.count ?? it.estimated_count,
        it.errors,
        it.p50_ns,
        it.p90_ns,
        it.p99_ns,
        it.longest_ns,
      ].map((cell) => cell ?? 0);
    assert.deepEqual(await help.allRows(page), view("requests").names.map(row));
  },
  async compare({ page, logs, isServed }) {
    const [verdict] = await texts(page, ".verdict");
    if ((await declines(page, isServed)) || !verdict) return false;
    assert.equal(verdict, help.run((await texts(page, ".command"))[0], logs).verdict);
  },
};

const dir = mkdtempSync(path.join(tmpdir(), "sprofile-viewer-"));
const browser = await (engine === "firefox" ? help.launchFirefox() : help.launch());
const [page, servers, answered] = [await browser.newPage(), [], new Set()];
const problems = [];
page.on("pageerror", (error) => problems.push(error.message));
page.on("console", (message) => problems.push(message.text()));
try {
  const prepared = [];
  for (let round = 0; round < Number(rounds); round++) {
    const at = round % sets.length;
    const logs = sets[at];
    const ask = (name, ...flags) =>
      help.json(
        ...(name ? [name] : []),
        ...(name && name !== "info" ? ["-n", "0"] : []),
        logs,
        "--no-symbols",
        ...flags,
      );
    if (!prepared[at]) {
      const file = path.join(dir, `${at}.html`);
      help.merge(logs, "--no-symbols", "-o", file);
      servers.push(await help.serve(logs, "--no-symbols"));
      prepared[at] = { ...choices(ask), urls: [pathToFileURL(file).href, servers.at(-1).url] };
    }
    const { pairs, flags } = select(prepared[at]);
    for (const url of prepared[at].urls) {
      const isServed = url.startsWith("http");
      await help.visit(page, url, new URLSearchParams([...pairs, ["view", "functions"]]));
      const measure = any(Object.keys(await help.totals(page)));
      // The page moves a range to its steps, and its commands say where.
      await help.visit(page, url, new URLSearchParams([...pairs, ["view", "findings"]]));
      const range =
        /--from \S+ --to \S+/.exec((await texts(page, ".command")).join(" "))?.[0].split(" ") ?? [];
      if ((await texts(page, ".empty")).some((text) => text.includes("out of view"))) continue;
      const view = (name, ...more) => ask(name, ...flags, ...range, ...more);
      for (const [tab, check] of Object.entries(TABS)) {
        if (measure === "live" && range.length && !isServed && tab !== "compare") continue;
        const state = new URLSearchParams([...pairs, ["view", tab], ["measure", measure]]);
        await help.visit(page, url, state);
        try {
          if ((await check({ page, view, logs, measure, flags, isServed })) !== false)
            answered.add(tab);
          assert.deepEqual(problems, []);
        } catch (error) {
          console.error(`seed ${seed}, round ${round}: ${logs} at ${url}#${state}`);
          throw error;
        }
      }
    }
  }
  assert.deepEqual([...answered].sort(), Object.keys(TABS).sort(), "a tab was never compared");
  console.log(`${engine}: ${rounds} selections agree with the command, offline and served`);
} finally {
  await browser.close();
  servers.forEach(({ stop }) => stop());
  rmSync(dir, { recursive: true });
}
