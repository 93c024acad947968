// Call trees and function totals. A tree grows only where it is looked at, so that millions of
// frames too thin to draw cost nothing.

import { isOwn, namesOf } from "./summary.js";

/** @import { Role } from "./palette.js" */
/** @import { Selection } from "./selection.js" */
/** @import { Filter } from "./state.js" */

/** @typedef {{ name: string, filter: Filter, value: string }} Group A root frame. */

/**
 * One stack in one group. In a comparison, `value` is both sides' and `before` the first's.
 * @typedef {{ groups: Group[], path: number[], value: number, before: number }} Entry
 */

/** @type {Group[]} */
const UNGROUPED = [];

/**
 * Names the groups of a cell, by a number that is the same for cells of the same groups.
 * @param {Selection} selection
 * @param {string} by
 * @returns {[(state: number, context: number, lane: number) => number, (key: number) => Group[]]}
 */
function grouping({ summary }, by) {
  /** @type {Map<string, Group>} */
  const known = new Map();
  /** @type {(filter: Filter, name: string, value?: string) => Group} */
  const group = (filter, name, value = name) => {
    const found = known.get(value) ?? { name, filter, value };
    known.set(value, found);
    return found;
  };
  if (by === "context") {
    const names = (/** @type {number} */ key) =>
      key ? namesOf(summary.contexts, key) : ["[no context]"];
    return [(_, context) => context, (key) => names(key).map((name) => group(by, name))];
  }
  if (by === "state") return [(state) => state, (key) => [group(by, summary.states[key].name)]];
  const groups = summary.lanes.map((lane) => {
    const process = summary.processes[lane.process];
    if (by === "thread") return group(by, lane.name);
    if (by === "service" || by === "host") return group(by, process[by]);
    return group("process", process.name, process.id);
  });
  const firsts = new Map(groups.map((found, lane) => [found, lane]));
  const keys = groups.map((found) => firsts.get(found) ?? 0);
  return [(_, __, lane) => keys[lane], (key) => [groups[key]]];
}

export const GROUPINGS = ["context", "thread", "process", "service", "host", "state"];

/** @param {string} by */
export const needsOf = (by) => ({
  stack: true,
  context: by === "context",
  lane: GROUPINGS.includes(by) && by !== "context" && by !== "state",
});

/**
 * The selection's measure by stack, and by one of `GROUPINGS` if `by` is one.
 * @type {(selection: Selection, by: string) => Entry[]}
 */
export const entriesOf = (selection, by) => {
  const { measured } = selection;
  const stacks = selection.summary.stacks.parent.length;
  /** @type {Entry[]} */
  const entries = [];
  /** @type {(groups: Group[], stack: number, value: number) => void} */
  const add = (groups, stack, value) => {
    if (value > 0) entries.push({ groups, path: selection.path(stack), value, before: 0 });
  };
  if (!GROUPINGS.includes(by)) {
    const sums = new Float64Array(stacks);
    selection.each(needsOf(by), (value, state, stack) => {
      if (measured[state]) sums[stack] += value;
    });
    sums.forEach((value, stack) => add(UNGROUPED, stack, value));
    return entries;
  }
  const [keyOf, groupsOf] = grouping(selection, by);
  /** @type {number[][]} Each group's stacks and values, in turn. */
  const lists = [];
  selection.each(needsOf(by), (value, state, stack, context, lane) => {
    if (measured[state]) (lists[keyOf(state, context, lane)] ??= []).push(stack, value);
  });
  const sums = new Float64Array(stacks);
  lists.forEach((list, key) => {
    const groups = groupsOf(key);
    for (let at = 0; at < list.length; at += 2) sums[list[at]] += list[at + 1];
    for (let at = 0; at < list.length; at += 2) {
      add(groups, list[at], sums[list[at]]);
      sums[list[at]] = 0;
    }
  });
  return entries;
};

/** A frame of a flame graph: a function, a group, or the root. */
export class Call {
  /**
   * @param {Selection} selection
   * @param {boolean} inverted
   * @param {Call | null} parent
   * @param {number | Group | null} label
   * @param {Entry[]} entries
   */
  constructor(selection, inverted, parent, label, entries) {
    this.selection = selection;
    this.inverted = inverted;
    this.parent = parent;
    this.label = label;
    this.entries = entries;
    /** @type {number} */
    this.depth = parent ? parent.depth + 1 : 0;
    this.name = typeof label === "number" ? selection.functionName(label) : (label?.name ?? "all");
    this.value = 0;
    this.before = 0;
    for (const entry of entries) {
      this.value += entry.value;
      this.before += entry.before;
    }
    /** @type {Call[] | null} */
    this.grown = null;
  }

  /** @returns {Role} */
  get role() {
    if (typeof this.label !== "number") return "group";
    if (this.name.startsWith("[")) return "marker";
    return isOwn(this.selection.summary, this.label) ? "own" : "library";
  }

  /**
   * Greatest first.
   * @returns {Call[]}
   */
  get children() {
    if (this.grown) return this.grown;
    /** @type {Map<number | Group, Entry[]>} */
    const parts = new Map();
    for (const entry of this.entries) {
      const { groups, path } = entry;
      const at = this.depth - groups.length;
      if (at >= path.length) continue;
      const label = at < 0 ? groups[this.depth] : path[this.inverted ? path.length - 1 - at : at];
      const part = parts.get(label);
      if (part) part.push(entry);
      else parts.set(label, [entry]);
    }
    const calls = [...parts].map((part) => new Call(this.selection, this.inverted, this, ...part));
    return (this.grown = calls.sort((a, b) => b.value - a.value || (a.name < b.name ? -1 : 1)));
  }

  /** What none of its children has. */
  get own() {
    const ends = (/** @type {Entry} */ e) => e.groups.length + e.path.length === this.depth;
    return this.entries.filter(ends).reduce((sum, entry) => sum + entry.value, 0);
  }

  /** From the root's child down to itself. */
  get trail() {
    const calls = [];
    for (let call = /** @type {Call} */ (this); call.parent; call = call.parent) calls.push(call);
    return calls.reverse();
  }

  /**
   * The deepest call along a path of names.
   * @param {string[]} names
   */
  descend(names) {
    let call = /** @type {Call} */ (this);
    for (const name of names) {
      const child = call.children.find((child) => child.name === name);
      if (!child) break;
      call = child;
    }
    return call;
  }
}

/**
 * Self and inclusive totals by function. Recursion counts once.
 * @type {(selection: Selection, entries: Entry[]) => { label: number, self: number, total: number }[]}
 */
export const functionTotals = (selection, entries) => {
  // One more, and shifted by one, for the label of hidden stacks.
  const size = selection.summary.stacks.names.length + 1;
  const [self, total, seen] = [0, 0, -1].map((start) => new Float64Array(size).fill(start));
  entries.forEach(({ path, value }, entry) => {
    self[path[path.length - 1] + 1] += value;
    for (const label of path) {
      if (seen[label + 1] !== entry) total[label + 1] += value;
      seen[label + 1] = entry;
    }
  });
  return [...total.keys()]
    .filter((at) => total[at] > 0)
    .map((at) => ({ label: at - 1, self: self[at], total: total[at] }));
};

/**
 * Adds to a sum in a map.
 * @type {<Key>(sums: Map<Key, number>, key: Key, value: number) => void}
 */
export const tally = (sums, key, value) => void sums.set(key, (sums.get(key) ?? 0) + value);

/** @type {<Key>(sums: Map<Key, number>) => [Key, number][]} */
export const ranked = (sums) => [...sums].sort((a, b) => b[1] - a[1]);
