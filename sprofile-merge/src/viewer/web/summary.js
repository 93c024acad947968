// Reads the summary that summary/columns.rs writes. Times are Unix milliseconds.

import { nest } from "./format.js";

/** @import { Question } from "./ask.js" */
/** @import { Waking } from "./wakers.js" */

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
 * A thread, or threads that were folded together. `within` are the pools that match it. Its cells are from `start` up to `end`.
 * @typedef {{ process: number, pool: string, tid: number, name: string, threads: number,
 *   within: string[], start: number, end: number }} Lane
 */

/**
 * Node 0 is the empty path, and parents come first.
 * @typedef {{ names: string[], parent: Int32Array, label: Int32Array }} Tree
 */

/**
 * By stack or by context, and exact, over the whole range.
 * @typedef {{ id: Int32Array, state: Int32Array, value: Float64Array }} Totals
 */

/**
 * `name` is as under `--by wait`, and `state` as under `--by state`.
 * @typedef {{ name: string, state: string, measure: string, idle: boolean }} StateInfo
 */

/**
 * As `requests --json` has them.
 * @typedef {{ service: string, request_name: string, count: number, errors: number } &
 *   Record<"p50_ns" | "p90_ns" | "p99_ns", number>} Counted
 * @typedef {Counted & { estimated_count: number | null, longest_ns: number }} NameRow
 */

/** @typedef {Record<"cpu" | "ready" | "wait" | "awaiting" | "queued", number>} Times */

/**
 * A part of a request. `offset`, from the request's start, and all lengths are in nanoseconds.
 * @typedef {{ name: string, span: string, run: string, process: string, depth: number, offset: number,
 *   duration: number, ended: boolean, skew: string | null, times: Times,
 *   stacks: { site: string, frames: string[], wall: number, thread: string }[],
 *   locks: Waking[] }} Step
 */

/**
 * Its `cells` are a range of the summary's `traced`, unless there was no room for them.
 * @typedef {{ id: string, name: string, start: number, duration: number, ended: boolean,
 *   times: Times, pending: number, steps: Step[], omitted: number, cells: [number, number] | null }} Request
 */

/**
 * In order of lane and bucket.
 * @typedef {Record<"lane" | "bucket" | "state" | "context" | "stack" | "route", Int32Array> &
 *   { value: Float64Array }} Cells
 */

/** @typedef {{ name: string, unit: string, states: number[], absent: string | null }} Measure */
/** @typedef {{ start: number, step: number, buckets: number }} Grid */

/**
 * @typedef {object} Summary
 * @property {number} from
 * @property {number} to
 * @property {Grid} grid
 * @property {string} measure The one to open on.
 * @property {string[]} offered The measures that there is a use for.
 * @property {string} group
 * @property {string[]} filters Those that the command applied.
 * @property {Question} given The options that the page's commands start from.
 * @property {[Question, any][]} stored A report's answers.
 * @property {string[]} notes
 * @property {string | null} [gone] Says which logs were lost while being served.
 * @property {boolean} sampled Whether the cells' stacks and contexts are only a sample.
 * @property {string | null} thinning
 * @property {StateInfo[]} states
 * @property {Measure[]} measures
 * @property {Process[]} processes
 * @property {Lane[]} lanes
 * @property {{ count: number, slowest: Request[] }} requests
 * @property {{ name: string, names: string[] }[]} routes A request's name, and those in its trace.
 * @property {{ step: number, names: NameRow[], periods: (Counted & { time: string })[] }} counts
 * @property {{ halves: number[], tags: Record<string, string[]> }} sides What there is to compare.
 * @property {[number, string, number][]} origins For each function: whether it is the user's own, its
 *   file, and how much of its name's end is left out where it names a stack.
 * @property {Map<string, number>} labelOf Each function's place.
 * @property {string[]} labels Those of `--label`.
 * @property {boolean} timeless Whether it was made from folded stacks, and has nothing else.
 * @property {Tree} frames
 * @property {Tree} blames From a node to the root are the functions that name a stack, in turn.
 * @property {Record<"node" | "own" | "other" | "label", Int32Array>} stacks Each one's node of
 *   `frames`, its first and second of `blames`, and its label.
 * @property {Tree & { paths: string[] }} contexts A path is as `--nest` takes it.
 * @property {Totals} byStack
 * @property {Totals} byContext
 * @property {Cells} cells
 * @property {Cells} traced Each request's own, end to end.
 * @property {Request} [request] The one that `cells` were narrowed to. The totals were not.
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
 * Undoes answers/stored.rs, in which an array or an object holds the places of its members.
 * @type {(stored: { questions: [Question, number][], values: any[] }) => [Question, any][]}
 */
const readAnswers = ({ questions, values }) => {
  for (const value of values) {
    if (typeof value === "object") for (const key in value) value[key] = values[value[key]];
  }
  return questions.map(([question, place]) => [question, values[place]]);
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
  const [head, layout] = JSON.parse(json);
  const columns = readColumns(bytes, end + 1, layout);
  /** @type {(prefix: string, names: string) => Record<string, any>} */
  const table = (prefix, names) =>
    Object.fromEntries(names.split(" ").map((name) => [name, columns[`${prefix}.${name}`]]));
  const { names, origins, labels } = head.functions;
  /** @type {Summary} */
  const summary = {
    ...head,
    origins,
    labels,
    labelOf: new Map(
      names.map((/** @type {string} */ name, /** @type {number} */ at) => [name, at]),
    ),
    stored: head.stored ? readAnswers(head.stored) : [],
    frames: { names, ...table("frames", "parent label") },
    blames: { names, ...table("blames", "parent label") },
    stacks: table("stacks", "node own other label"),
    contexts: {
      names: head.contexts,
      paths: ["[no context]"],
      ...table("contexts", "parent label"),
    },
    byStack: table("byStack", "id state value"),
    byContext: table("byContext", "id state value"),
    cells: table("cells", "lane bucket state context stack route value"),
    traced: table("traced", "lane bucket state context stack route value"),
  };
  const { parent, label, paths } = summary.contexts;
  for (let node = 1; node < parent.length; node++) {
    paths.push((parent[node] ? `${paths[parent[node]]} > ` : "") + head.contexts[label[node]]);
  }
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
export const contextName = (summary, context) =>
  nest(namesOf(summary.contexts, context)) || "[no context]";

/** @type {(summary: Summary, label: number) => boolean} */
export const isOwn = ({ origins }, label) => !!origins[label]?.[0];

/** @type {(grid: Grid, time: number) => number} */
export const bucketAt = (grid, time) =>
  Math.max(0, Math.min(grid.buckets - 1, Math.floor((time - grid.start) / grid.step)));
