// Takes docs/viewer.png from the report of the demo's logs.

import path from "node:path";
import { pathToFileURL } from "node:url";
import { known, launch, merge, visit } from "./support.js";

const report = `${known("demo-report")}.html`;
merge(known("demo"), "-m", "wall", "-o", report);
const browser = await launch();
const page = await browser.newPage({
  viewport: { width: 1366, height: 760 },
  deviceScaleFactor: 1.5,
});
await visit(page, pathToFileURL(report).href, "");
await page.screenshot({ path: path.join(import.meta.dirname, "../../docs/viewer.png") });
await browser.close();
