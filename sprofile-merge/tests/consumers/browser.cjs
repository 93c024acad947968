// Opens an export in Chromium, and prints what the page shows as JSON.
//   node browser.cjs speedscope|svg FILE
"use strict";

const { execSync } = require("node:child_process");
const { pathToFileURL } = require("node:url");
const { chromium } = require("playwright-core");

/** Each function's total, self time and name, from the sandwich view. */
async function speedscope(page, file) {
  await page.goto(pathToFileURL(require.resolve("speedscope/dist/release/index.html")).href);
  await page.setInputFiles("input[type=file]", file);
  await page.getByText("Sandwich").click();
  await page.waitForSelector("tr td");
  return page.$$eval("tr:has(td)", (rows) => rows.map((row) => Array.from(row.cells, (c) => c.textContent)));
}

/** The labels in view at first, after a zoom and after a reset, and the result of a search. */
async function svg(page, file) {
  await page.goto(pathToFileURL(file).href);
  const labels = () => page.locator("g:visible > text").allTextContents();
  const first = await labels();
  await page.locator("g", { hasText: "app::parse" }).click();
  const zoomed = await labels();
  await page.keyboard.press("Escape");
  page.once("dialog", (dialog) => dialog.accept("APP::"));
  await page.locator("#search").click();
  return { first, zoomed, reset: await labels(), search: await page.locator("#search").textContent() };
}

async function main([kind, file]) {
  const executablePath = execSync("command -v chromium", { encoding: "utf8" }).trim();
  const browser = await chromium.launch({ executablePath });
  try {
    const page = await browser.newPage({ offline: true, viewport: { width: 1400, height: 800 } });
    const errors = [];
    page.on("pageerror", (error) => errors.push(error));
    const shown = await { speedscope, svg }[kind](page, file);
    if (errors.length > 0) throw errors[0];
    console.log(JSON.stringify(shown));
  } finally {
    await browser.close();
  }
}

main(process.argv.slice(2));
