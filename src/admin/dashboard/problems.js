// The verdict at the top of the page: what is wrong, worst first.

/** @import {Trouble} from "./api.js" */
/** @import {PipeView, State, View} from "./measure.js" */
import { html } from "./dom.js";
import { count, counted, link, rate, step } from "./format.js";
import { worstFirst } from "./measure.js";

/** @typedef {{state: State, title: string, text?: string, pipe?: string, isReport?: boolean}} Problem */

const MOST_LISTED = 5;
/** A backlog of this many messages, or seconds, is worth a mention. */
const LONG_BACKLOG = 1000;
const LONG_LAG_SECONDS = 60;

/** @param {View} view @returns {Problem[]} */
export function findProblems(view) {
  /** @type {Problem[]} */
  const problems = [
    ...view.down.map(troubled("bad", "is down")),
    ...view.full.map(troubled("bad", "has no room for more waiting messages")),
    ...view.throttled.map(troubled("warn", "is throttled")),
  ];
  if (view.waiting_count > 0) {
    problems.push({ state: "warn", title: `${counted(view.waiting_count, "message")} waiting to be delivered` });
  }
  if (view.stopping) problems.push({ state: "warn", title: "The gateway is stopping" });
  if (view.refused_reload) {
    const title = "The last reload was refused, so the old configuration runs";
    problems.push({ state: "warn", title, text: view.refused_reload, isReport: true });
  }
  for (const { name, isDown, isStalled, in_flight, refusing, lag, lag_seconds, spooled } of view.inputs.values()) {
    /** @param {string} trouble */
    const warn = (trouble) => problems.push({ state: "warn", title: `The input “${name}” ${trouble}` });
    const backlog = (lag ?? 0) + (spooled ?? 0);
    if (!isDown && view.opening.includes(name)) warn("has not opened yet");
    if (isStalled && !view.held.some((held) => held.input === name)) {
      warn(`has ${counted(in_flight, "message")} in flight, and none is finishing`);
    }
    if (refusing > 0) warn(`turns away requests, ${rate(refusing)}`);
    if (backlog > LONG_BACKLOG) warn(`is ${counted(backlog, "message")} behind`);
    if (lag_seconds && lag_seconds > LONG_LAG_SECONDS) warn(`is ${counted(lag_seconds, "second")} behind`);
  }
  for (const pipe of view.pipes) {
    const trouble = troubleOf(pipe);
    const held = view.held.find((held) => held.pipe === pipe.name);
    const text = held ? `${held.position}: ${held.error}` : lastError(pipe);
    if (trouble)
      problems.push({ state: pipe.state, title: `The pipe “${pipe.name}” ${trouble}`, text, pipe: pipe.name });
  }
  return problems.sort(worstFirst);
}

/** @param {State} state @param {string} trouble @returns {(part: Trouble) => Problem} */
function troubled(state, trouble) {
  return ({ role, name, destination, error }) => ({
    state,
    title: `The ${role} “${name}” ${trouble}${destination ? ` at “${destination}”` : ""}`,
    text: error,
  });
}

/** @param {PipeView} pipe */
function lastError({ errors }) {
  const error = errors.at(-1);
  return error && `${step(error.stage, error.output)}: ${error.message}`;
}

/** @param {PipeView} pipe */
function troubleOf({ held, rates, recentError }) {
  if (held > 0) return `holds ${counted(held, "message")}`;
  if (rates.failed > 0) return `fails messages, ${rate(rates.failed)}`;
  if (rates.handled > 0) return `sends messages to on_fail, ${rate(rates.handled)}`;
  if (rates.retries > 0) return `is retrying, ${rate(rates.retries)}`;
  return recentError && "has just had an error";
}

/** @param {Problem[]} problems */
export const headline = (problems) => (problems.length > 0 ? counted(problems.length, "problem") : "All is well");

/** @param {Problem[]} problems @param {string} summary */
export function verdict(problems, summary) {
  const rest = problems.slice(MOST_LISTED);
  return html(
    "section",
    { class: `card verdict ${problems[0]?.state ?? "good"}` },
    html("div", { class: "bar" }, html("h2", {}, headline(problems)), html("span", { class: "muted" }, summary)),
    html("ul", {}, ...problems.slice(0, MOST_LISTED).map(item)),
    rest.length > 0 &&
      html("p", { class: "muted" }, `and ${count(rest.length)} more, marked in the picture and the table`),
  );
}

/** @param {Problem} problem */
function item({ state, title, text, pipe, isReport }) {
  return html(
    "li",
    { class: `dotted ${state}` },
    pipe ? html("a", { href: link(pipe) }, title) : html("strong", {}, title),
    text && html(isReport ? "pre" : "code", { title: text }, text),
  );
}
