// What can be done with a function or a group, wherever it is shown.

import { functionName } from "./dom.js";
import { showMenu } from "./popups.js";

/** @import { Group } from "./groups.js" */
/** @import { App } from "./main.js" */
/** @import { Point } from "./popups.js" */

/** @type {(app: App, name: string) => [string, () => void][]} */
export const functionActions = (app, name) => {
  const add = (/** @type {"focus" | "include" | "exclude" | "hide"} */ filter) => () =>
    app.set({ [filter]: [...new Set([...app.state[filter], name])], zoom: [] });
  return [
    ["Focus on it", add("focus")],
    ["Hide the frame", add("hide")],
    ["Only stacks with it", add("include")],
    ["Filter out its stacks", add("exclude")],
  ];
};

/** @type {(app: App, at: Point, frame: string | Group) => void} */
export const openFrameMenu = (app, at, frame) => {
  if (typeof frame !== "string") {
    const { name, filter, value } = frame;
    const only = () => app.set({ [String(filter)]: [value], zoom: [] });
    return filter && showMenu(at, name, [[`Only this ${filter}`, only]]);
  }
  showMenu(at, functionName(frame), [
    ...functionActions(app, frame),
    ["Show callers and callees", () => app.set({ view: "functions", pick: frame, search: "" })],
  ]);
};
