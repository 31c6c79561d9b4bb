// The table of pipes, and one pipe's details.

/** @import {PipeView, View} from "./measure.js" */
import { html, svg } from "./dom.js";
import { count, duration, link, NOTHING, rate, step } from "./format.js";
import { HISTORY } from "./measure.js";

const HELD_LISTED = 10;

/** @typedef {[label: string, text: string, state?: string | false]} Figure */

/** @param {PipeView} pipe @param {View} view @returns {Figure[]} */
function figures(pipe, view) {
  const { rates, held } = pipe;
  return [
    ["Rate", rate(rates.all)],
    ["p50", duration(pipe.p50)],
    ["p99", duration(pipe.p99)],
    ["Retries", rate(rates.retries), rates.retries > 0 && "warn"],
    ["Failures", rate(rates.failed + rates.handled), rates.failed > 0 ? "bad" : rates.handled > 0 && "warn"],
    ["Lag", lag(pipe, view)],
    ["Held", count(held), held > 0 && "bad"],
  ];
}

/** What waits at the pipe's sources and in their spools. @param {PipeView} pipe @param {View} view */
function lag(pipe, view) {
  const inputs = pipe.inputs.flatMap((name) => view.inputs.get(name) ?? []);
  const counts = inputs.flatMap((input) => input.lag ?? input.spooled ?? []);
  const times = inputs.flatMap((input) => input.lag_seconds ?? []);
  const parts = [
    counts.length > 0 && count(counts.reduce((sum, messages) => sum + messages)),
    times.length > 0 && duration(Math.max(...times)),
  ];
  return parts.filter(Boolean).join(", ") || NOTHING;
}

/** @param {PipeView[]} pipes @param {View} view */
export function table(pipes, view) {
  if (pipes.length === 0) return html("p", { class: "muted" }, "No pipe to show.");
  const headings = ["Pipe", "Last minute", ...figures(pipes[0], view).map(([label]) => label), "Last error"];
  return html(
    "table",
    {},
    html("thead", {}, html("tr", {}, ...headings.map((heading) => html("th", { scope: "col" }, heading)))),
    html("tbody", {}, ...pipes.map((pipe) => row(pipe, view))),
  );
}

/** @param {PipeView} pipe @param {View} view */
function row(pipe, view) {
  const error = pipe.errors.at(-1);
  return html(
    "tr",
    {},
    html(
      "th",
      { scope: "row", class: `dotted ${pipe.state}` },
      html("a", { href: link(pipe.name), title: pipe.name }, pipe.name),
    ),
    html("td", { class: "trend" }, sparkline(pipe.trend)),
    ...figures(pipe, view).map((figure) => cell("td", figure)),
    html(
      "td",
      { class: "last muted", title: error?.message ?? "" },
      error && `${ago(error.at, view)}: ${error.message}`,
    ),
  );
}

/** @param {string} tag @param {Figure} figure */
const cell = (tag, [label, text, state]) => html(tag, { class: `figure ${state || ""}`, "data-label": label }, text);

/** @param {number} time @param {View} view */
const ago = (time, view) => `${duration(Math.max(1, view.now - time))} ago`;

/** @param {number[]} rates */
function sparkline(rates) {
  const [height, top, start] = [20, Math.max(1, ...rates), HISTORY - rates.length];
  const points = rates
    .map((rate, index) => `${start + index},${(height * (1 - (0.9 * rate) / top)).toFixed(1)}`)
    .join(" ");
  return svg(
    "svg",
    { class: "sparkline", viewBox: `0 0 ${HISTORY - 1} ${height}`, preserveAspectRatio: "none", "aria-hidden": "true" },
    svg("polygon", { points: `${start},${height} ${points} ${HISTORY - 1},${height}` }),
    svg("polyline", { points }),
  );
}

/** @param {PipeView | undefined} pipe @param {View} view */
export function details(pipe, view) {
  if (!pipe) return [html("p", { class: "muted" }, "The running configuration has no such pipe.")];
  const totals = `${count(pipe.delivered)} delivered, ${count(pipe.skipped)} skipped, ${count(pipe.handled)} taken by on_fail and ${count(pipe.failed)} failed since the start.`;
  const held = view.held.filter((held) => held.pipe === pipe.name).slice(0, HELD_LISTED);
  const errors = pipe.errors.toReversed();
  return [
    html("div", { class: "figures" }, ...figures(pipe, view).map((figure) => cell("div", figure))),
    html("p", { class: "muted" }, totals),
    ...list(
      "Held",
      held.map(({ input, position, error }) => [`${input}, ${position}`, error]),
    ),
    ...(held.length > 0 ? [html("p", { class: "muted" }, `Remedy: ${view.remedy}.`)] : []),
    ...list(
      "Last errors",
      errors.map(({ at, stage, output, message }) => [`${step(stage, output)}, ${ago(at, view)}`, message]),
    ),
  ];
}

/** @param {string} heading @param {[string, string][]} entries */
function list(heading, entries) {
  const items = entries.flatMap(([term, text]) => [html("dt", {}, term), html("dd", {}, html("pre", {}, text))]);
  return entries.length > 0 ? [html("h3", {}, heading), html("dl", {}, ...items)] : [];
}
