// The view's state, which lives in the URL's fragment so that links and Back work.

/** Lists. Values of one filter are alternatives; `zoom` is a path, and `open` unfolded pools. */
export const FILTERS = /** @type {const} */ ([
  ...["service", "host", "process", "tag", "thread", "state", "wait", "idle", "context", "route"],
  ...["site", "include", "exclude", "hide", "focus"],
]);
const LISTS = /** @type {const} */ ([...FILTERS, "zoom", "open"]);
const WORDS = /** @type {const} */ ([
  ...["view", "measure", "range", "at", "group", "invert", "search", "sort", "pick", "part"],
  ...["compare", "before", "after", "basis", "snapshot", "request", "theme"],
]);

/** @typedef {typeof FILTERS[number]} Filter */
/** @typedef {Record<typeof LISTS[number], string[]> & Record<typeof WORDS[number], string>} State */

/** @param {string} fragment */
export function parse(fragment) {
  const given = new URLSearchParams(fragment.replace(/^#/, ""));
  const lists = LISTS.map((name) => [name, given.getAll(name)]);
  const words = WORDS.map((name) => [name, given.get(name) ?? ""]);
  return /** @type {State} */ (Object.fromEntries([...lists, ...words]));
}

/** @param {State} state */
export function fragment(state) {
  const words = WORDS.filter((name) => state[name]).map((name) => [name, state[name]]);
  const lists = LISTS.flatMap((name) => state[name].map((value) => [name, value]));
  return `#${new URLSearchParams([...words, ...lists])}`;
}

/**
 * Parses `FROM-TO`, in Unix milliseconds.
 * @param {string} text
 * @returns {[number, number] | null}
 */
export function parseRange(text) {
  const [from, to] = (/^(\d{1,13})-(\d{1,13})$/.exec(text) ?? []).slice(1).map(Number);
  return from < to ? [from, to] : null;
}

/**
 * The change that adds a value to a list, or takes it out if it is there.
 * @type {(state: State, name: typeof LISTS[number], value: string) => Partial<State>}
 */
export const toggle = (state, name, value) => {
  const others = state[name].filter((known) => known !== value);
  return { [name]: others.length < state[name].length ? others : [...others, value] };
};

/** @type {Partial<State>} */
export const NO_FILTERS = {
  range: "",
  request: "",
  ...Object.fromEntries(FILTERS.map((name) => [name, []])),
};
