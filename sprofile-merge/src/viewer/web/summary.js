// Reads the summary that summary/columns.rs writes. Times are Unix milliseconds.

import { visible } from "./format.js";

/**
 * @typedef {object} Process
 * @property {string} id
 * @property {string} name
 * @property {string} service
 * @property {string} host
 * @property {[string, string][]} tags
 * @property {number} interval
 * @property {number} from
 * @property {number} to
 * @property {string} ending
 * @property {[number, number][]} gaps
 * @property {[number, number][]} losses When, and how many samples.
 * @property {[number, string][]} panics
 * @property {number} first The bucket of its first point.
 * @property {number} points
 * @property {Float64Array} cpu The kernel's count in each bucket, in nanoseconds.
 * @property {Float64Array} resident
 */

/**
 * A thread, or threads that were folded together. Its cells are from `start` up to `end`.
 * @typedef {{ process: number, pool: string, tid: number, name: string, threads: number,
 *   start: number, end: number }} Lane
 */

/**
 * Node 0 is the empty path, and parents come first. The totals are exact, over the whole range.
 * @typedef {{ names: string[], parent: Int32Array, label: Int32Array,
 *   totals: { node: Int32Array, state: Int32Array, value: Float64Array } }} Tree
 */

/** @typedef {Record<"cpu" | "ready" | "wait" | "awaiting" | "queued", number>} Times */

/**
 * A part of a request. `offset`, from the request's start, and all lengths are in nanoseconds.
 * @typedef {{ name: string, run: string, process: string, depth: number, offset: number,
 *   duration: number, ended: boolean, skew: string | null, times: Times,
 *   stacks: { site: string, frames: string[], wall: number, thread: string }[],
 *   locks: { wait: number, site: string, holder: string }[] }} Step
 */

/**
 * Its `cells` are a range of the summary's `traced`, unless there was no room for them.
 * @typedef {{ id: string, name: string, start: number, duration: number, ended: boolean,
 *   times: Times, steps: Step[], omitted: number, cells: [number, number] | null }} Request
 */

/**
 * In order of lane and bucket.
 * @typedef {Record<"lane" | "bucket" | "state" | "context" | "stack", Int32Array> &
 *   { value: Float64Array }} Cells
 */

/** @typedef {{ name: string, unit: string, states: number[] }} Measure */
/** @typedef {{ start: number, step: number, buckets: number }} Grid */

/**
 * @typedef {object} Summary
 * @property {number} from
 * @property {number} to
 * @property {Grid} grid
 * @property {string} measure The one to open on.
 * @property {string} group
 * @property {string[]} filters Those that the command applied.
 * @property {string[]} notes
 * @property {boolean} sampled Whether the cells' stacks and contexts are only a sample.
 * @property {string | null} thinning
 * @property {{ name: string, measure: string }[]} states
 * @property {Measure[]} measures
 * @property {Process[]} processes
 * @property {Lane[]} lanes
 * @property {{ count: number, slowest: Request[] }} requests
 * @property {[number, string][]} origins Each function's claim to stand for a stack, and its file.
 * @property {boolean} timeless Whether it was made from folded stacks, and has nothing else.
 * @property {Record<"deviations" | "threshold" | "drift" | "leastShare", number>} noise
 * @property {Tree} stacks
 * @property {Tree} contexts
 * @property {Cells} cells
 * @property {Cells} traced Each request's own, end to end.
 * @property {Request} [request] The one that `cells` were narrowed to. The trees' totals were not.
 */

/** @type {(bytes: Uint8Array, at: number, layout: [string, string, number][]) => Record<string, any>} */
const readColumns = (bytes, at, layout) => {
  const next = () => {
    let [number, scale] = [0, 1];
    for (; bytes[at] >= 0x80; scale *= 0x80) number += (bytes[at++] & 0x7f) * scale;
    return number + bytes[at++] * scale;
  };
  const powers = Array.from({ length: 20 }, (_, zeros) => 10 ** zeros);
  const read = (/** @type {string} */ coding, /** @type {number} */ count) => {
    const column = coding === "decimal" ? new Float64Array(count / 2) : new Int32Array(count);
    for (let row = 0, last = 0; row < column.length; row++) {
      const number = next();
      if (coding === "decimal") column[row] = powers[number] * next();
      else if (coding === "delta") column[row] = last += (number >>> 1) ^ -(number & 1);
      else column[row] = number;
    }
    return column;
  };
  return Object.fromEntries(layout.map(([name, coding, count]) => [name, read(coding, count)]));
};

/** @type {(lanes: Lane[], cells: Cells) => Lane[]} */
const withCells = (lanes, cells) => {
  let end = 0;
  return lanes.map((lane, number) => {
    const start = end;
    while (cells.lane[end] === number) end++;
    return { ...lane, start, end };
  });
};

/**
 * @param {Uint8Array<ArrayBuffer>} compressed
 * @returns {Promise<Summary>}
 */
export async function decode(compressed) {
  const stream = new Blob([compressed]).stream().pipeThrough(new DecompressionStream("gzip"));
  const bytes = new Uint8Array(await new Response(stream).arrayBuffer());
  const end = bytes.indexOf(10);
  const json = new TextDecoder().decode(bytes.subarray(0, end));
  const [head, layout] = JSON.parse(json, (_, v) => (typeof v === "string" ? visible(v) : v));
  const columns = readColumns(bytes, end + 1, layout);
  /** @type {(prefix: string, names: string) => Record<string, any>} */
  const table = (prefix, names) =>
    Object.fromEntries(names.split(" ").map((name) => [name, columns[`${prefix}.${name}`]]));
  const tree = (/** @type {string} */ name, /** @type {string[]} */ names) => ({
    names,
    ...table(name, "parent label"),
    totals: table(`${name}.totals`, "node state value"),
  });
  /** @type {Summary} */
  const summary = {
    ...head,
    stacks: tree("stacks", head.functions),
    contexts: tree("contexts", head.contexts),
    cells: table("cells", "lane bucket state context stack value"),
    traced: table("traced", "lane bucket state context stack value"),
  };
  let point = 0;
  for (const process of summary.processes) {
    process.cpu = columns["points.cpu"].subarray(point, point + process.points);
    process.resident = columns["points.resident"].subarray(point, point + process.points);
    point += process.points;
  }
  summary.lanes = withCells(summary.lanes, summary.cells);
  return summary;
}

/**
 * The summary with only one request's cells; or as it is, if it lacks them.
 * @type {(summary: Summary, id: string) => Summary}
 */
export const narrowed = (summary, id) => {
  const request = summary.requests.slowest.find((request) => request.id === id);
  if (!request?.cells) return summary;
  const [start, end] = request.cells;
  const columns = Object.entries(summary.traced).map(([name, all]) => [
    name,
    all.subarray(start, end),
  ]);
  const cells = /** @type {Cells} */ (Object.fromEntries(columns));
  return { ...summary, request, cells, lanes: withCells(summary.lanes, cells), sampled: false };
};

/**
 * A node's labels, outermost first.
 * @type {(tree: Tree, node: number) => number[]}
 */
export const labelsOf = (tree, node) => {
  const labels = [];
  for (; node !== 0; node = tree.parent[node]) labels.push(tree.label[node]);
  return labels.reverse();
};

/** @type {(tree: Tree, node: number) => string[]} */
export const namesOf = (tree, node) => labelsOf(tree, node).map((label) => tree.names[label]);

/** @type {(summary: Summary, context: number) => string} */
export const contextName = (summary, context) => namesOf(summary.contexts, context).join(" › ");

/** The claim of the user's own code. The standard library has the least. */
const OWN = 2;

/** @type {(summary: Summary, label: number) => boolean} */
export const isOwn = ({ origins }, label) => origins[label]?.[0] === OWN;

/**
 * The function that stands for a stack: the innermost of those with the greatest claim.
 * @type {(summary: Summary, stack: number) => number}
 */
export const blame = ({ stacks: { parent, label }, origins }, stack) => {
  let best = label[stack];
  for (let node = stack; node !== 0 && origins[best][0] < OWN; node = parent[node]) {
    if (origins[label[node]][0] > origins[best][0]) best = label[node];
  }
  return best;
};

/** @type {(grid: Grid, time: number) => number} */
export const bucketAt = (grid, time) =>
  Math.max(0, Math.min(grid.buckets - 1, Math.floor((time - grid.start) / grid.step)));
