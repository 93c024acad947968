// The dimensions of `--by`, which are root frames in a flame graph.

/** @import { Filter } from "./state.js" */
/** @import { Summary } from "./summary.js" */

/** @typedef {{ name: string, filter?: Filter, value?: string }} Group With the filter that selects it. */
/** @typedef {"state" | "stack" | "context" | "lane" | "route"} Column */

const PLAIN = "context thread pool process service host state wait".split(" ");

/**
 * The dimensions that these logs have a use for.
 * @param {Summary} summary
 */
export const dimensions = ({ contexts, sides, routes, labels }) => [
  ...PLAIN,
  ...(routes.some(({ names }) => names.length) ? ["request-name"] : []),
  ...(labels.some((name) => name !== "[no label]") ? ["label"] : []),
  ...Object.keys(sides.tags).map((key) => `tag:${key}`),
  ...[...new Set(contexts.names.flatMap((name) => /^\w+(?==)/.exec(name) ?? []))]
    .slice(0, 20)
    .map((key) => `context:${key}`),
];

/**
 * The column of the cells that decides a dimension.
 * @param {string} by
 * @returns {Column}
 */
export function columnOf(by) {
  if (by.startsWith("context")) return "context";
  if (by === "state" || by === "wait") return "state";
  return by === "label" ? "stack" : by === "request-name" ? "route" : "lane";
}

/**
 * The groups of each value in a dimension's column, outermost first.
 * @type {(summary: Summary, by: string) => Group[][]}
 */
export const groupsOf = ({ contexts, states, stacks, labels, routes, lanes, processes }, by) => {
  const [kind, key] = by.split(/:(.*)/);
  /** @type {(filter: Filter, name: string, value?: string) => Group[]} */
  const only = (filter, name, value = name) => [{ name, filter, value }];
  if (kind === "context") {
    const { names, parent, label, paths } = contexts;
    /** @type {Group[][]} */
    const all = [key ? [{ name: `[no ${key}]` }] : only("context", paths[0])];
    for (let node = 1; node < parent.length; node++) {
      const [name, outer] = [names[label[node]], all[parent[node]]];
      if (key) all.push(name.startsWith(`${key}=`) ? [{ name }] : outer);
      else all.push([...(parent[node] ? outer : []), ...only("context", name, paths[node])]);
    }
    return all;
  }
  if (by === "state") return states.map(({ state }) => only(by, state));
  if (by === "wait") return states.map(({ name }) => only(by, name));
  if (by === "label") return Array.from(stacks.label, (label) => [{ name: labels[label] }]);
  if (by === "request-name") {
    return routes.map(({ name, names }) => (names.length ? only("route", name) : [{ name }]));
  }
  return lanes.map((lane) => {
    const process = processes[lane.process];
    if (by === "thread" || by === "pool")
      return only("thread", by === "pool" ? lane.pool : lane.name);
    if (by === "service" || by === "host") return only(by, process[by]);
    if (kind !== "tag") return only("process", process.name, process.id);
    const tag = process.tags.find(([known]) => known === key);
    return tag ? only("tag", tag.join("=")) : [{ name: `[no ${key}]` }];
  });
};
