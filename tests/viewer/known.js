// Opens the logs that sprofile-merge/tests/merge/viewer_logs.rs writes, in one browser.

import assert from "node:assert/strict";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import path from "node:path";
import { after, afterEach } from "node:test";
import { pathToFileURL } from "node:url";
import * as help from "./support.js";

export const dir = mkdtempSync(path.join(tmpdir(), "sprofile-viewer-"));
const browser = await help.launch();
export const { page, problems } = await help.openPage(browser);
const made = new Map();

after(async () => {
  await browser.close();
  for (const { stop } of await Promise.all(made.values())) stop?.();
  rmSync(dir, { recursive: true });
});
afterEach(() => assert.deepEqual(problems.splice(0), []));

function once(key, make) {
  if (!made.has(key)) made.set(key, make());
  return made.get(key);
}

export const report = (name, ...flags) =>
  once(`report ${name} ${flags}`, () => {
    const file = path.join(dir, `${made.size}.html`);
    help.merge(help.known(name), "--no-symbols", ...flags, "-o", file);
    return { url: pathToFileURL(file).href };
  });

export const served = (name, ...flags) =>
  once(`served ${name} ${flags}`, () => help.serve(help.known(name), "--no-symbols", ...flags));

export const view = (name, logs, ...flags) =>
  help.json(name, help.known(logs), "--no-symbols", "-n", "0", ...flags);

export const open = async (source, state = "") => help.visit(page, (await source).url, state);

export async function press(name, role = "button") {
  await page
    .getByRole(role, { name, exact: typeof name === "string" })
    .first()
    .click();
  await help.settled(page);
}

export const pick = (key) => page.locator(`[data-key="row ${key}"]`).click();

export const text = (selector) => page.locator(selector).first().innerText();
