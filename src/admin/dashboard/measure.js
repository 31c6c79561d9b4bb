// Turns the totals of successive snapshots into rates, latencies and states.

/** @import {Input, Pipe, Snapshot} from "./api.js" */
/** @typedef {"bad" | "warn" | "good" | "idle"} State */
/** @typedef {ReturnType<typeof measure>} View */
/** @typedef {ReturnType<typeof measurePipe>} PipeView */

export const HISTORY = 60;
/** Rates are averaged over this many snapshots. */
const WINDOW = 10;
/** How long an error counts against its pipe. */
const RECENT_SECONDS = 30;
const WORST_FIRST = { bad: 0, warn: 1, good: 2, idle: 2 };

/** @typedef {{uptime: number, inputs: Map<string, Input>, pipes: Map<string, Pipe>}} Sample */
/** @type {Sample[]} */
let history = [];

/** @template {{name: string}} T @param {T[]} items */
const byName = (items) => new Map(items.map((item) => [item.name, item]));

/** @param {{state: State}} left @param {{state: State}} right */
export const worstFirst = (left, right) => WORST_FIRST[left.state] - WORST_FIRST[right.state];

/** @param {Snapshot} snapshot */
export function measure(snapshot) {
  const { uptime } = snapshot;
  const hasRestarted = history.some((sample) => sample.uptime >= uptime);
  const sample = { uptime, inputs: byName(snapshot.inputs), pipes: byName(snapshot.pipes) };
  history = [...(hasRestarted ? [] : history.slice(-HISTORY)), sample];
  const earlier = history.at(-WINDOW - 1) ?? history[0];
  const seconds = uptime - earlier.uptime || 1;
  /** @param {string} role @param {string} name */
  const isDown = (role, name) => snapshot.down.some((down) => down.role === role && down.name === name);

  const inputs = snapshot.inputs.map((input) => {
    const before = earlier.inputs.get(input.name) ?? input;
    const hasSettledNone = input.received - input.in_flight === before.received - before.in_flight;
    const isStalled = history.length > WINDOW && before.in_flight > 0 && hasSettledNone;
    const refusing = (input.refused - before.refused) / seconds;
    return {
      ...input,
      rate: (input.received - before.received) / seconds,
      refusing,
      isStalled,
      isDown: isDown("input", input.name),
    };
  });
  const outputs = snapshot.outputs.map((output) => ({ ...output, isDown: isDown("output", output.name) }));
  const pipes = snapshot.pipes.map((pipe) => {
    const measured = measurePipe(pipe, earlier.pipes.get(pipe.name) ?? pipe, seconds, snapshot);
    return pipe.inputs.some((name) => isDown("input", name))
      ? { ...measured, state: /** @type {State} */ ("bad") }
      : measured;
  });
  return { ...snapshot, inputs: byName(inputs), outputs: byName(outputs), pipes: pipes.sort(worstFirst) };
}

/** @param {Pipe} pipe @param {Pipe} before @param {number} seconds @param {Snapshot} snapshot */
function measurePipe(pipe, before, seconds, snapshot) {
  /** @param {"delivered" | "skipped" | "handled" | "failed" | "retries"} total */
  const rate = (total) => (pipe[total] - before[total]) / seconds;
  const rates = {
    all: (finished(pipe) - finished(before)) / seconds,
    delivered: rate("delivered"),
    skipped: rate("skipped"),
    handled: rate("handled"),
    failed: rate("failed"),
    retries: rate("retries"),
  };
  const targets = pipe.targets.map((target) => {
    const old = before.targets.find((old) => old.stage === target.stage && old.output === target.output) ?? target;
    return { ...target, rate: (target.sent - old.sent) / seconds, isFailing: target.errors > old.errors };
  });
  const buckets = pipe.latency.map((total, index) => total - before.latency[index]);
  const recentError = pipe.errors.findLast((error) => snapshot.now - error.at < RECENT_SECONDS);
  /** @type {State} */
  let state = rates.all > 0 ? "good" : "idle";
  if (recentError || rates.retries > 0 || rates.handled > 0) state = "warn";
  if (pipe.held > 0 || rates.failed > 0) state = "bad";
  const [p50, p99] = [0.5, 0.99].map((share) => quantile(share, buckets, snapshot.bounds));
  return { ...pipe, targets, rates, recentError, state, p50, p99, trend: trend(pipe.name) };
}

/** @param {Pipe} pipe */
const finished = (pipe) => pipe.delivered + pipe.skipped + pipe.handled + pipe.failed;

/** A pipe's rate between each two snapshots. @param {string} name */
function trend(name) {
  return history.slice(1).map((sample, index) => {
    const [before, after] = [history[index].pipes.get(name), sample.pipes.get(name)];
    return before && after ? (finished(after) - finished(before)) / (sample.uptime - history[index].uptime) : 0;
  });
}

/**
 * In seconds, interpolated within its bucket as Prometheus does.
 * @param {number} share @param {number[]} buckets @param {number[]} bounds
 */
function quantile(share, buckets, bounds) {
  let rank = share * buckets.reduce((sum, count) => sum + count, 0);
  for (const [index, count] of buckets.entries()) {
    if (count > 0 && rank <= count) {
      const lower = bounds[index - 1] ?? 0;
      return (lower + (((bounds[index] ?? lower) - lower) * rank) / count) / 1e6;
    }
    rank -= count;
  }
  return undefined;
}
