// Takes docs/viewer.png from the demo's report. Run it from where the demo was run.

import path from "node:path";
import { pathToFileURL } from "node:url";
import { launch, painted } from "./support.js";

const browser = await launch();
const viewport = { width: 1366, height: 800 };
const page = await browser.newPage({ viewport, deviceScaleFactor: 1.5 });
await page.goto(`${pathToFileURL("logs/demo.html")}#measure=wall&group=context`);
await page.waitForSelector("header");
await painted(page);
await page.screenshot({ path: path.join(import.meta.dirname, "../../docs/viewer.png") });
await browser.close();
