// The part of a summary that passes the filters. Every view adds up through this.

import { parseRange } from "./state.js";
import { labelsOf, narrowed } from "./summary.js";

/** @import { State } from "./state.js" */
/** @import { Process, Summary, Tree } from "./summary.js" */

/** @typedef {(value: number, state: number, stack: number, context: number, lane: number, route: number) => void} Visit */
/** @typedef {{ stack?: boolean, context?: boolean, lane?: boolean, route?: boolean }} Needs What is told apart. */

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
 * For each node, whether it or one above it is `marked`.
 * @type {(tree: Tree, marked: (node: number) => boolean) => Uint8Array}
 */
const below = ({ parent }, marked) => {
  const found = new Uint8Array(parent.length);
  for (let node = 1; node < found.length; node++)
    found[node] = found[parent[node]] || Number(marked(node));
  return found;
};

/** @type {(summary: Summary, state: State) => Uint8Array} */
const admitStacks = ({ frames, stacks, labelOf }, { include, exclude, focus }) => {
  const kept = new Uint8Array(stacks.node.length).fill(1);
  for (const names of [include, exclude, ...focus.map((name) => [name])].filter(
    (all) => all.length,
  )) {
    const labels = new Set(names.map((name) => labelOf.get(name)));
    const has = below(frames, (node) => labels.has(frames.label[node]));
    stacks.node.forEach((node, stack) => (kept[stack] &= has[node] ^ Number(names === exclude)));
  }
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
      ({ process, name, tid, within }) =>
        this.processes[process] && passes(state.thread, name, String(tid), ...within),
    );
    this.states = summary.states.map(
      (it) =>
        passes(state.wait, it.name) &&
        passes(state.state, it.state) &&
        passes(state.idle, it.idle ? "yes" : "no"),
    );
    this.routes = summary.routes.map(
      ({ names }) => !!summary.request || passes(state.route, ...names),
    );
    const { paths } = summary.contexts;
    this.contexts = below(summary.contexts, (node) => passes(state.context, paths[node]));
    this.contexts[0] = Number(passes(state.context, paths[0]));

    const labels = (/** @type {string[]} */ names) =>
      names.flatMap((name) => summary.labelOf.get(name) ?? []);
    this.hidden = labels(state.hide);
    this.focused = labels(state.focus);
    /** @type {number[][]} */
    this.paths = new Array(summary.stacks.node.length);
    /** @type {string[]} */
    this.sites = new Array(summary.stacks.node.length);
    this.stacks = admitStacks(summary, state);
    if (state.site.length) {
      this.stacks = this.stacks.map(
        (kept, stack) => kept & Number(state.site.includes(this.site(stack))),
      );
    }

    this.cutsStacks = [state.include, state.exclude, state.focus, state.site].flat().length > 0;
    this.cutsContexts = state.context.length > 0;
    this.cutsRoutes = state.route.length > 0;
    this.isWhole =
      !summary.request && this.last - this.first === grid.buckets && !this.lanes.includes(false);
  }

  /**
   * The exact totals that can answer, if there are any.
   * @param {Needs} needs
   */
  totalsFor(needs) {
    const [stack, context] = [needs.stack || this.cutsStacks, needs.context || this.cutsContexts];
    if (!this.isWhole || needs.lane || needs.route || this.cutsRoutes || (stack && context))
      return null;
    return context ? this.summary.byContext : this.summary.byStack;
  }

  /** @param {Needs} needs */
  isExact(needs) {
    const cuts = this.cutsStacks || this.cutsContexts || this.cutsRoutes;
    const detailed = needs.stack || needs.context || needs.route || cuts;
    return !this.summary.sampled || !detailed || this.totalsFor(needs) !== null;
  }

  /**
   * Whether a cell passes the filters on state, stack, context and route.
   * @param {number} cell
   */
  admits(cell) {
    const { state, stack, context, route } = this.summary.cells;
    const isKept = this.states[state[cell]] && this.routes[route[cell]];
    return isKept && !!this.stacks[stack[cell]] && !!this.contexts[context[cell]];
  }

  /**
   * Visits all that passes, in any measure. What is not among `needs` may be given as 0.
   * @param {Needs} needs
   * @param {Visit} visit
   */
  each(needs, visit) {
    const { summary, states, stacks, contexts, routes, first, last } = this;
    const totals = this.totalsFor(needs);
    if (totals) {
      const { id, state, value } = totals;
      const isStack = totals === summary.byStack;
      const kept = isStack ? stacks : contexts;
      for (let at = 0; at < id.length; at++) {
        if (!states[state[at]] || !kept[id[at]]) continue;
        visit(value[at], state[at], isStack ? id[at] : 0, isStack ? 0 : id[at], 0, 0);
      }
      return;
    }
    const { bucket, state, stack, context, route, value } = summary.cells;
    // The live heap is known at one moment only, which stands for the whole summary.
    const live = summary.states.findIndex(({ measure }) => measure === "live");
    summary.lanes.forEach(({ start, end }, lane) => {
      if (!this.lanes[lane]) return;
      for (let at = start; at < end; at++) {
        if ((bucket[at] < first || bucket[at] >= last) && state[at] !== live) continue;
        // As `admits`, without a call for each of some hundred thousand cells.
        if (!states[state[at]] || !stacks[stack[at]] || !contexts[context[at]]) continue;
        if (routes[route[at]]) visit(value[at], state[at], stack[at], context[at], lane, route[at]);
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
    let path = labelsOf(this.summary.frames, this.summary.stacks.node[stack]);
    for (const label of this.focused) path = path.slice(Math.max(0, path.indexOf(label)));
    if (this.hidden.length) path = path.filter((label) => !this.hidden.includes(label));
    return (this.paths[stack] = path.length ? path : [HIDDEN]);
  }

  /** @param {number} label */
  functionName(label) {
    return label === HIDDEN ? "[hidden]" : this.summary.frames.names[label];
  }

  /**
   * The function that names a stack: the first that is not hidden, in the command's order.
   * @param {number} stack
   */
  site(stack) {
    if (this.sites[stack]) return this.sites[stack];
    const { blames, frames, stacks, origins } = this.summary;
    /** @type {(tree: Tree, node: number) => number | undefined} */
    const first = ({ parent, label }, node) => {
      while (node && this.hidden.includes(label[node])) node = parent[node];
      return node ? label[node] : undefined;
    };
    const label =
      first(blames, stacks.own[stack]) ??
      first(blames, stacks.other[stack]) ??
      first(frames, stacks.node[stack]) ??
      HIDDEN;
    const name = this.functionName(label);
    return (this.sites[stack] = name.slice(0, name.length - (origins[label]?.[2] ?? 0)));
  }
}
