// Numbers and names, as the page writes them.

export const NOTHING = "–";

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/** @param {number} value */
export const count = (value) => compact.format(value);

/** @param {number} value */
export const rate = (value) => `${count(value < 10 ? Number(value.toPrecision(2)) : Math.round(value))}/s`;

/** @param {number} value @param {string} noun */
export const counted = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

/** @type {[string, number][]} */
const UNITS = [
  ["d", 86400],
  ["h", 3600],
  ["min", 60],
  ["s", 1],
  ["ms", 1e-3],
  ["µs", 1e-6],
];

/** @param {number | undefined} seconds */
export function duration(seconds) {
  if (seconds === undefined) return NOTHING;
  const [unit, size] = UNITS.find(([, size]) => seconds >= size) ?? ["s", 1];
  return `${Number((seconds / size).toFixed(seconds < 10 * size ? 1 : 0))} ${unit}`;
}

/** @param {string} stage @param {string | null | undefined} output */
export const step = (stage, output) => (output ? `${stage} → ${output}` : stage);

/** The address that opens a pipe's details. @param {string} pipe */
export const link = (pipe) => `#${new URLSearchParams({ pipe })}`;
