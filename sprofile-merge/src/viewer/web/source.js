// Where summaries come from: the page itself, or the server that sent it.

import { admitsProcess } from "./selection.js";
import { parseRange } from "./state.js";
import { decode, narrowed } from "./summary.js";

/** @import { State } from "./state.js" */
/** @import { Summary } from "./summary.js" */

/** More processes than this are not asked for by name. */
const MOST_RUNS = 200;

/** @param {string} route */
async function get(route) {
  const response = await fetch(route);
  if (!response.ok) throw new Error(await response.text());
  return response;
}

/** @param {string} parameters */
const fetchSummary = async (parameters) =>
  decode(new Uint8Array(await (await get(`summary?${parameters}`)).arrayBuffer()));

const fetchVersion = async () => (await get("version")).text();

export class Source {
  /**
   * @param {Summary} whole
   * @param {string | null} version Of the logs being served; null in a report.
   */
  constructor(whole, version) {
    this.whole = whole;
    this.version = version;
    /** The last finer summary, of which part, and whether the logs have changed since. */
    this.detail = { part: "", summary: whole, stale: false };
    this.wanted = "";
    this.busy = false;
    this.failure = "";
    /** Called when there is something new to show. */
    this.changed = () => {};
  }

  static async open() {
    const text = document.getElementById("summary")?.textContent;
    if (!text) {
      const version = await fetchVersion();
      return new Source(await fetchSummary(""), version);
    }
    const binary = atob(text);
    const bytes = new Uint8Array(binary.length);
    for (let at = 0; at < bytes.length; at++) bytes[at] = binary.charCodeAt(at);
    return new Source(await decode(bytes), null);
  }

  /** What to tell the user about it. */
  get status() {
    if (this.failure) return this.failure;
    if (this.wanted && this.wanted !== this.detail.part) return "Loading detail…";
    const live = this.whole.processes.some(({ ending }) => ending === "running");
    return this.version !== null && live ? "Following live logs" : "";
  }

  /**
   * The finest summary at hand for a state. A finer one is sent for, if there can be one.
   * @param {State} state
   */
  summaryFor(state) {
    const { whole } = this;
    if (this.version === null) return whole;
    const range = parseRange(state.range);
    const runs = whole.processes.filter((process) => admitsProcess(state, process));
    const few = runs.length < Math.min(MOST_RUNS, whole.processes.length) && !!whole.thinning;
    // A comparison of tags reaches beyond the processes that pass.
    const named = few && !(state.view === "compare" && state.compare) ? runs : [];
    const parts = range ? [`from=${range[0]}`, `to=${range[1]}`] : [];
    this.wanted = [...parts, ...named.map(({ id }) => `run=${id}`)].join("&");
    void this.fetchDetail();
    const finest = this.wanted && this.wanted === this.detail.part ? this.detail.summary : whole;
    const has = (/** @type {Summary} */ summary) => narrowed(summary, state.request).request;
    return has(whole) && !has(finest) ? whole : finest;
  }

  /** One at a time, so that ranges that the user has already left are never read. */
  async fetchDetail() {
    const part = this.wanted;
    if (this.busy || !part || (part === this.detail.part && !this.detail.stale)) return;
    this.busy = true;
    try {
      this.detail = { part, summary: await fetchSummary(part), stale: false };
      this.failure = "";
    } catch (error) {
      this.detail = { part, summary: this.whole, stale: false };
      this.failure = `No finer detail: ${error instanceof Error ? error.message : error}`;
    }
    this.busy = false;
    this.changed();
  }

  /** Keeps up with the logs, and leaves the server idle for most of the time. */
  async follow() {
    for (let pause = 1000; this.version !== null;) {
      await new Promise((resolve) => setTimeout(resolve, pause));
      if (document.hidden) continue;
      const began = performance.now();
      try {
        const version = await fetchVersion();
        if (version === this.version) continue;
        [this.whole, this.version] = [await fetchSummary(""), version];
        this.detail.stale = true;
        this.failure = "";
        pause = Math.max(1000, 4 * (performance.now() - began));
      } catch (error) {
        // Only a server that is gone fails to answer at all, and its successor has another token.
        if (error instanceof TypeError) this.version = null;
        const why = error instanceof Error ? error.message : error;
        this.failure = this.version === null ? "The server has stopped" : `Not updated: ${why}`;
      }
      this.changed();
    }
  }
}
