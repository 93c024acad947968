// Call trees and function totals. A tree grows only where it is looked at, so that millions of
// frames too thin to draw cost nothing.

import { columnOf, groupsOf } from "./groups.js";
import { isOwn } from "./summary.js";

/** @import { Group } from "./groups.js" */
/** @import { Role } from "./palette.js" */
/** @import { Needs, Selection } from "./selection.js" */

/**
 * One stack in one group. In a comparison, `value` is both sides' and `before` the first's.
 * @typedef {{ groups: Group[], path: number[], value: number, before: number }} Entry
 */

/** @type {Group[]} */
const UNGROUPED = [];

/** @type {(by: string[]) => Needs} */
export const needsOf = (by) =>
  Object.fromEntries(["stack", ...by.map(columnOf)].map((column) => [column, true]));

/**
 * A dimension's distinct lists of groups, in which equal groups are one object, and the place of
 * the list of each value in its column.
 * @type {(selection: Selection, by: string) => { column: number, lists: Group[][], places: number[] }}
 */
const grouping = ({ summary }, by) => {
  /** @type {Map<string, Group>} */
  const known = new Map();
  /** @type {Map<Group | undefined, number>} */
  const innermost = new Map();
  /** @type {Group[][]} */
  const lists = [];
  const one = (/** @type {Group} */ group) => {
    const key = group.value ?? group.name;
    return known.get(key) ?? (known.set(key, group), group);
  };
  const places = groupsOf(summary, by).map((groups) => {
    const list = groups.map(one);
    if (!innermost.has(list.at(-1))) innermost.set(list.at(-1), lists.push(list) - 1);
    return innermost.get(list.at(-1)) ?? 0;
  });
  return {
    column: ["state", "stack", "context", "lane", "route"].indexOf(columnOf(by)),
    lists,
    places,
  };
};

/**
 * The selection's measure by stack, and by some dimensions.
 * @type {(selection: Selection, by: string[]) => Entry[]}
 */
export const entriesOf = (selection, by) => {
  const { measured } = selection;
  const sums = new Float64Array(selection.paths.length);
  /** @type {Entry[]} */
  const entries = [];
  /** @type {(groups: Group[], stack: number) => void} */
  const take = (groups, stack) => {
    if (sums[stack])
      entries.push({ groups, path: selection.path(stack), value: sums[stack], before: 0 });
    sums[stack] = 0;
  };
  if (!by.length) {
    selection.each(needsOf(by), (value, state, stack) => {
      if (measured[state]) sums[stack] += value;
    });
    sums.forEach((_, stack) => take(UNGROUPED, stack));
    return entries;
  }
  const groupings = by.map((dimension) => grouping(selection, dimension));
  /** @type {Map<number, { groups: Group[], list: number[] }>} A list is stacks and values, in turn. */
  const parts = new Map();
  selection.each(needsOf(by), (value, ...ids) => {
    if (!measured[ids[0]]) return;
    let key = 0;
    for (const { column, lists, places } of groupings)
      key = key * lists.length + places[ids[column]];
    let part = parts.get(key);
    if (!part) {
      const groups = groupings.flatMap(({ column, lists, places }) => lists[places[ids[column]]]);
      parts.set(key, (part = { groups, list: [] }));
    }
    part.list.push(ids[1], value);
  });
  for (const { groups, list } of parts.values()) {
    for (let at = 0; at < list.length; at += 2) sums[list[at]] += list[at + 1];
    for (let at = 0; at < list.length; at += 2) take(groups, list[at]);
  }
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
  const size = selection.summary.frames.names.length + 1;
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
