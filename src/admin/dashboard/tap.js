// Captures a pipe's next few messages, then lets go, so that they can be read and the pipe pays no more.

import { get } from "./api.js";
import { byId, html } from "./dom.js";
import { counted, step } from "./format.js";

/**
 * @typedef {{id: string, element?: number, step: string, output?: string, before?: string, after?: string,
 *   error?: string}} Event
 */

const MOST_MESSAGES = 10;
/** Ends a capture whose messages are retried without end, or whose endings were missed. */
const MOST_EVENTS = 500;
/** The steps with which a message leaves its pipe. */
const ENDINGS = new Map([
  ["delivered", "good"],
  ["skipped", "idle"],
  ["expired", "idle"],
  ["duplicate", "idle"],
  ["handled", "warn"],
  ["failed", "bad"],
]);

/** @type {AbortController | undefined} */
let running;

/** @param {string} state */
function stopTap(state) {
  running?.abort();
  running = undefined;
  byId("tap").textContent = "Capture";
  byId("tap-state").textContent = state;
}

export function resetTap() {
  stopTap(`Shows the next ${MOST_MESSAGES} messages, step by step.`);
  byId("messages").replaceChildren();
}

/** @param {string} pipe */
export async function toggleTap(pipe) {
  if (running) return stopTap("Stopped.");
  resetTap();
  running = new AbortController();
  const { signal } = running;
  byId("tap").textContent = "Stop";
  try {
    const response = await get(`tap/${encodeURIComponent(pipe)}`, signal);
    byId("tap-state").textContent = "Waiting for messages…";
    stopTap(await capture(response));
  } catch (error) {
    if (!signal.aborted) stopTap(`No tap: ${error instanceof Error ? error.message : error}`);
  }
}

/** Returns what to say about the capture. @param {Response} response */
async function capture(response) {
  /** @type {Map<string, Element>} */
  const cards = new Map();
  let [events, ended, missed] = [0, 0, 0];
  for await (const event of jsonLines(response)) {
    if ("missed" in event) {
      missed += event.missed;
      continue;
    }
    const id = event.element === undefined ? event.id : `${event.id} [${event.element}]`;
    if (!cards.has(id) && cards.size < MOST_MESSAGES) {
      cards.set(id, byId("messages").appendChild(html("article", { class: "message" }, html("h4", {}, id))));
    }
    cards.get(id)?.append(describe(event));
    if (cards.has(id) && ENDINGS.has(event.step)) ended += 1;
    if (ended >= MOST_MESSAGES || ++events >= MOST_EVENTS) break;
  }
  const gaps = missed > 0 ? ` The pipe is fast, so ${counted(missed, "event")} went unseen.` : "";
  return `Captured ${counted(cards.size, "message")}.${gaps}`;
}

/** @param {Response} response @returns {AsyncGenerator<Event | {missed: number}>} */
async function* jsonLines(response) {
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let chunk = await reader?.read(); chunk?.value; chunk = await reader?.read()) {
    const lines = (rest + chunk.value).split("\n");
    rest = lines.pop() ?? "";
    for (const line of lines) if (line) yield JSON.parse(line);
  }
}

/** @param {Event} event */
function describe({ step: stage, output, before, after, error }) {
  /** @param {string} label @param {string | undefined} text */
  const body = (label, text) => text !== undefined && html("pre", { "data-label": label }, text);
  const isUnchanged = before !== undefined && before === after;
  const bodies =
    before === undefined || isUnchanged
      ? [body(isUnchanged ? "unchanged" : "body", after)]
      : [body("before", before), body("after", after)];
  return html(
    "div",
    { class: `step dotted ${error ? "bad" : (ENDINGS.get(stage) ?? "busy")}` },
    html("strong", {}, step(stage, output)),
    html("div", { class: "bodies" }, ...bodies, body("error", error)),
  );
}
