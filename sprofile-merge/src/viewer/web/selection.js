// The part of a summary that passes the filters. Every view adds up through this.

import { parseRange } from "./state.js";
import { labelsOf, narrowed } from "./summary.js";

/** @import { State } from "./state.js" */
/** @import { Lane, Process, Summary, Tree } from "./summary.js" */

/** @typedef {(value: number, state: number, stack: number, context: number, lane: number) => void} Visit */
/** @typedef {{ stack?: boolean, context?: boolean, lane?: boolean }} Needs What is told apart. */

/** @type {(wanted: string[], ...values: string[]) => boolean} */
const passes = (wanted, ...values) => !wanted.length || values.some((v) => wanted.includes(v));

/** @type {(state: State, process: Process) => boolean} */
export const admitsProcess = (state, process) => {
  const tags = process.tags.map((tag) => tag.join("="));
  const alike = (/** @type {string} */ tag) =>
    state.tag.filter((other) => other.split("=")[0] === tag.split("=")[0]);
  return (
    passes(state.service, process.service) &&
    passes(state.host, process.host) &&
    passes(state.process, process.id) &&
    state.tag.every((tag) => passes(alike(tag), ...tags))
  );
};

/**
 * How the thread filter names a lane's pool, and the lane itself.
 * @type {(summary: Summary, lane: Lane) => [string, string]}
 */
export const threadKeys = (summary, lane) => {
  const pool = `${summary.processes[lane.process].id}/${lane.pool}`;
  return [pool, lane.tid ? `${pool}/${lane.tid}` : pool];
};

/**
 * For each node, whether its path has one of the names.
 * @type {(tree: Tree, names: string[]) => Uint8Array}
 */
const through = (tree, names) => {
  const named = tree.names.map((name) => names.includes(name));
  const found = new Uint8Array(tree.parent.length);
  for (let node = 1; node < found.length; node++) {
    found[node] = found[tree.parent[node]] | Number(named[tree.label[node]]);
  }
  return found;
};

/** @type {(tree: Tree, state: State) => Uint8Array} */
const admitStacks = (tree, { include, exclude, focus }) => {
  let kept = include.length ? through(tree, include) : new Uint8Array(tree.parent.length).fill(1);
  if (exclude.length) kept = through(tree, exclude).map((has, node) => kept[node] & (has ^ 1));
  for (const name of focus) kept = through(tree, [name]).map((has, node) => kept[node] & has);
  return kept;
};

/** Stands in a path for a stack whose every frame is hidden. */
export const HIDDEN = -1;

export class Selection {
  /**
   * @param {Summary} given
   * @param {State} state
   */
  constructor(given, state) {
    const summary = narrowed(given, state.request);
    const { grid, measures } = summary;
    this.summary = summary;
    this.state = state;
    const named = (/** @type {string} */ name) => measures.find((m) => m.name === name);
    this.measure = named(state.measure) ?? named(summary.measure) ?? measures[0];
    this.measured = summary.states.map((_, at) => this.measure.states.includes(at));

    const [from, to] = parseRange(state.range) ?? [summary.from, summary.to];
    const clamp = (/** @type {number} */ bucket) => Math.max(0, Math.min(grid.buckets, bucket));
    /** The range widens to whole buckets: from `first`, up to `last`. */
    this.first = clamp(Math.floor((from - grid.start) / grid.step));
    this.last = clamp(Math.ceil((to - grid.start) / grid.step));
    this.from = Math.max(summary.from, grid.start + this.first * grid.step);
    this.to = Math.max(this.from, Math.min(summary.to, grid.start + this.last * grid.step));

    this.processes = summary.processes.map((process) => admitsProcess(state, process));
    this.lanes = summary.lanes.map(
      (lane) =>
        this.processes[lane.process] &&
        passes(state.thread, lane.name, ...threadKeys(summary, lane)),
    );
    this.states = summary.states.map(({ name }) => passes(state.state, name));
    this.stacks = admitStacks(summary.stacks, state);
    this.contexts = through(summary.contexts, state.context);
    if (!state.context.length) this.contexts.fill(1);
    this.contexts[0] = Number(passes(state.context, "[no context]"));

    this.cutsStacks = state.include.length + state.exclude.length + state.focus.length > 0;
    this.cutsContexts = state.context.length > 0;
    this.isWhole =
      !summary.request && this.last - this.first === grid.buckets && !this.lanes.includes(false);
    const labels = (/** @type {string[]} */ names) =>
      names.map((name) => summary.stacks.names.indexOf(name));
    this.hidden = labels(state.hide);
    this.focused = labels(state.focus);
    /** @type {number[][]} */
    this.paths = new Array(summary.stacks.parent.length);
  }

  /**
   * The tree whose exact totals can answer, if there is one.
   * @param {Needs} needs
   */
  treeFor(needs) {
    const [stack, context] = [needs.stack || this.cutsStacks, needs.context || this.cutsContexts];
    if (!this.isWhole || needs.lane || (stack && context)) return null;
    return context ? this.summary.contexts : this.summary.stacks;
  }

  /** @param {Needs} needs */
  isExact(needs) {
    const detailed = needs.stack || needs.context || this.cutsStacks || this.cutsContexts;
    return !this.summary.sampled || !detailed || this.treeFor(needs) !== null;
  }

  /**
   * Whether a cell passes the filters on state, stack and context.
   * @param {number} cell
   */
  admits(cell) {
    const { state, stack, context } = this.summary.cells;
    return this.states[state[cell]] && !!this.stacks[stack[cell]] && !!this.contexts[context[cell]];
  }

  /**
   * Visits all that passes, in any measure. What is not among `needs` may be given as 0.
   * @param {Needs} needs
   * @param {Visit} visit
   */
  each(needs, visit) {
    const { summary, states, stacks, contexts, first, last } = this;
    const tree = this.treeFor(needs);
    if (tree) {
      const { node, state, value } = tree.totals;
      const isStack = tree === summary.stacks;
      const kept = isStack ? stacks : contexts;
      for (let at = 0; at < node.length; at++) {
        if (!states[state[at]] || !kept[node[at]]) continue;
        visit(value[at], state[at], isStack ? node[at] : 0, isStack ? 0 : node[at], 0);
      }
      return;
    }
    const { bucket, state, stack, context, value } = summary.cells;
    // The live heap is known at one moment only, which stands for the whole summary.
    const live = summary.states.findIndex(({ measure }) => measure === "live");
    summary.lanes.forEach(({ start, end }, lane) => {
      if (!this.lanes[lane]) return;
      for (let at = start; at < end; at++) {
        if ((bucket[at] < first || bucket[at] >= last) && state[at] !== live) continue;
        // As `admits`, without a call for each of some hundred thousand cells.
        if (!states[state[at]] || !stacks[stack[at]] || !contexts[context[at]]) continue;
        visit(value[at], state[at], stack[at], context[at], lane);
      }
    });
  }

  /** The total of each state. */
  totals() {
    const sums = new Float64Array(this.states.length);
    this.each({}, (value, state) => (sums[state] += value));
    return sums;
  }

  /**
   * A stack's functions, outermost first, from the one in focus and without those hidden.
   * @param {number} stack
   */
  path(stack) {
    if (this.paths[stack]) return this.paths[stack];
    let path = labelsOf(this.summary.stacks, stack);
    for (const label of this.focused) path = path.slice(Math.max(0, path.indexOf(label)));
    if (this.hidden.length) path = path.filter((label) => !this.hidden.includes(label));
    return (this.paths[stack] = path.length ? path : [HIDDEN]);
  }

  /** @param {number} label */
  functionName(label) {
    return label === HIDDEN ? "[hidden]" : this.summary.stacks.names[label];
  }

  /** The time that its processes were recorded for, added up, in milliseconds. */
  recorded() {
    const inside = (/** @type {number} */ from, /** @type {number} */ to) =>
      Math.max(0, Math.min(to, this.to) - Math.max(from, this.from));
    return this.summary.processes
      .filter((_, at) => this.processes[at])
      .flatMap(({ from, to, gaps }) => [inside(from, to), ...gaps.map(([a, b]) => -inside(a, b))])
      .reduce((sum, ms) => sum + ms, 0);
  }
}
