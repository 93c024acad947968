// Where summaries and answers come from: the page itself, or the server that sent it.

import { admitsProcess } from "./selection.js";
import { parseRange } from "./state.js";
import { decode } from "./summary.js";

/** @import { Question } from "./ask.js" */
/** @import { State } from "./state.js" */
/** @import { Summary } from "./summary.js" */

/** More processes than this are not asked for by name. */
const MOST_RUNS = 200;
/** How many of the server's replies are kept. */
const KEPT = 8;

/** The server has no logs to read. */
class NoLogs extends Error {}

/** @param {string} route */
async function get(route) {
  const response = await fetch(route);
  if (!response.ok) throw new (response.status === 503 ? NoLogs : Error)(await response.text());
  if (route.startsWith("summary")) return decode(new Uint8Array(await response.arrayBuffer()));
  return route === "version" ? response.text() : response.json();
}

/** @param {number} ms */
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** @param {unknown} error */
const messageOf = (error) => (error instanceof Error ? error.message : String(error));

/** @param {Question} question */
const keyOf = (question) => String(new URLSearchParams(question.toSorted()));

export class Source {
  /**
   * @param {Summary} whole
   * @param {string | null} version Of the logs being served; null in a report.
   */
  constructor(whole, version) {
    this.whole = whole;
    this.version = version;
    this.isServed = version !== null;
    this.stored = new Map(whole.stored.map(([question, answer]) => [keyOf(question), answer]));
    /** @type {Map<string, { reply: any, version: string }>} By route, oldest first. */
    this.replies = new Map();
    /** @type {Set<string>} The routes that the page is drawn from. */
    this.wanted = new Set();
    this.busy = false;
    this.failure = "";
    /** Called when there is something new to show. */
    this.changed = () => {};
  }

  /** @param {() => void} waiting Called while the server has no logs yet. */
  static async open(waiting) {
    const text = document.getElementById("summary")?.textContent;
    while (!text) {
      try {
        const version = await get("version");
        return new Source(await get("summary"), version);
      } catch (error) {
        if (!(error instanceof NoLogs)) throw error;
        waiting();
        await sleep(1000);
      }
    }
    const binary = atob(text);
    const bytes = new Uint8Array(binary.length);
    for (let at = 0; at < bytes.length; at++) bytes[at] = binary.charCodeAt(at);
    return new Source(await decode(bytes), null);
  }

  /** Whether the page lacks something that has been sent for. */
  get isLoading() {
    return this.version !== null && [...this.wanted].some((route) => !this.replies.has(route));
  }

  /** What to tell the user about it. */
  get status() {
    if (this.failure) return this.failure;
    if (this.isLoading) return "Reading the logs…";
    const failed = [...this.wanted].map((route) => this.replies.get(route)?.reply.failure);
    if (failed.some(Boolean)) return `The server says: ${failed.find(Boolean)}`;
    const live = this.whole.processes.some(({ ending }) => ending === "running");
    return this.isServed && live ? "Following live logs" : "";
  }

  /**
   * The server's last reply at a route. It is sent for if there is none, or the logs have changed.
   * @param {string} route
   */
  want(route) {
    this.wanted.add(route);
    queueMicrotask(() => void this.work());
    const reply = this.replies.get(route)?.reply;
    return reply?.failure ? undefined : reply;
  }

  /** One at a time, so that what the user has already left is never read. */
  async work() {
    const { version, replies, wanted } = this;
    const route = [...wanted].find((route) => replies.get(route)?.version !== version);
    if (this.busy || !route || version === null) return;
    this.busy = true;
    const reply = await get(route).catch((error) => ({ failure: messageOf(error) }));
    replies.delete(route);
    replies.set(route, { reply, version });
    for (const old of replies.keys())
      if (replies.size > KEPT && !wanted.has(old)) replies.delete(old);
    this.busy = false;
    this.changed();
    void this.work();
  }

  /**
   * The command's answer, if it is at hand.
   * @param {Question} question
   */
  answer(question) {
    const key = keyOf(question);
    return this.isServed ? this.want(`answer?${key}`) : this.stored.get(key);
  }

  /**
   * The finest summary at hand for a state, with which each drawing of the page begins.
   * @param {State} state
   * @returns {Summary}
   */
  summaryFor(state) {
    const { whole } = this;
    this.wanted.clear();
    const range = parseRange(state.range);
    if (!this.isServed || (range && (range[1] <= whole.from || range[0] >= whole.to))) return whole;
    const runs = whole.processes.filter((process) => admitsProcess(state, process));
    const few = runs.length < Math.min(MOST_RUNS, whole.processes.length);
    // Counts of requests cannot be split by process here.
    const helps = whole.thinning || whole.counts.periods.length;
    const needsAll = state.view === "processes" || (state.view === "compare" && state.compare);
    const named = few && helps && !needsAll ? runs : [];
    const part = [
      ...(range ?? []).map((ms, end) => [end ? "to" : "from", new Date(ms).toISOString()]),
      ...named.map(({ id }) => ["process", id]),
      ...(state.request ? [["listing", state.request]] : []),
    ];
    return (part.length && this.want(`summary?${keyOf(part)}`)) || whole;
  }

  /** Keeps up with the logs, and leaves the server idle for most of the time. */
  async follow() {
    for (let pause = 1000; this.version !== null;) {
      await sleep(pause);
      if (document.hidden || this.busy) continue;
      const began = performance.now();
      try {
        const version = await get("version");
        if (version === this.version && !this.failure) continue;
        [this.whole, this.version, this.failure] = [await get("summary"), version, ""];
        pause = Math.max(1000, 4 * (performance.now() - began));
      } catch (error) {
        // Only a server that is gone fails to answer at all, and its successor has another token.
        if (error instanceof TypeError) this.version = null;
        const why = `Not updated: ${messageOf(error)}`;
        if (why === this.failure) continue;
        this.failure = this.version === null ? "The server has stopped" : why;
      }
      this.changed();
    }
  }
}
