// The picture: inputs, pipes and outputs in three columns, with a rate on each edge.

/** @import {PipeView, View} from "./measure.js" */
import { html, svg } from "./dom.js";
import { count, counted, duration, link, rate } from "./format.js";

const MOST_DRAWN = 12;
const NODE_HEIGHT = 44;
/** The distance between two edges of one pipe. */
const PORT_HEIGHT = 28;
const GAP = 14;
const TOP = 26;
/** About how wide a character is. */
const [NAME_CHARACTER, NOTE_CHARACTER] = [7.4, 5.9];
/** Below this width, an edge's label leaves out the stage. */
const WIDE = 720;

/** @typedef {{x: number, y: number, height: number}} Box `y` is the middle. */

/** @param {PipeView[]} matching @param {View} view @param {number} width */
export function topology(matching, view, width) {
  const pipes = matching.slice(0, MOST_DRAWN);
  const isWide = width >= WIDE;
  const nodeWidth = Math.min(190, width * 0.23);
  const middle = (width - nodeWidth) / 2;
  let bottom = TOP;
  const boxes = pipes.map((pipe) => {
    const height = Math.max(NODE_HEIGHT, PORT_HEIGHT * Math.max(pipe.inputs.length, pipe.targets.length));
    bottom += height + GAP;
    return { x: middle, y: bottom - GAP - height / 2, height };
  });
  /** @template T @param {(pipe: PipeView) => T[]} edgesOf */
  const ports = (edgesOf) =>
    pipes.flatMap((pipe, index) =>
      edgesOf(pipe).map((edge, port, all) => ({
        ...edge,
        y: boxes[index].y + (port - (all.length - 1) / 2) * PORT_HEIGHT,
      })),
    );
  const entries = ports((pipe) => pipe.inputs.map((name) => ({ name })));
  const exits = ports((pipe) => pipe.targets.map((target) => ({ ...target, name: target.output })));
  const [inputs, outputs] = [column(entries, 0), column(exits, width - nodeWidth)];
  const reach = Math.min(130, (middle - nodeWidth) * 0.6);

  const inputShapes = [...inputs].flatMap(([name, box]) => {
    const input = view.inputs.get(name);
    if (!input) return [];
    const backlog = input.lag || input.spooled;
    const note = input.isDown ? "down" : backlog ? `${count(backlog)} waiting` : "";
    const edges = entries
      .filter((entry) => entry.name === name)
      .map(({ y }) => edge(middle, y, -reach, nodeWidth, box.y, rate(input.rate), edgeState(input.rate, input.isDown)));
    return [...edges, node(box, nodeWidth, name, [input.provider, note], input.isDown ? "bad" : "")];
  });
  const outputShapes = [...outputs].flatMap(([name, box]) => {
    const output = view.outputs.get(name);
    if (!output) return [];
    const edges = exits
      .filter((exit) => exit.name === name)
      .map((exit) => {
        const label = isWide && exit.stage !== "action" ? `${exit.stage} ${rate(exit.rate)}` : rate(exit.rate);
        const state = edgeState(exit.rate, exit.isFailing || output.isDown);
        return edge(middle + nodeWidth, exit.y, reach, box.x, box.y, label, `${exit.stage} ${state}`);
      });
    return [
      ...edges,
      node(box, nodeWidth, name, [output.provider, output.isDown && "down"], output.isDown ? "bad" : ""),
    ];
  });
  const pipeShapes = pipes.map((pipe, index) => {
    const note =
      pipe.held > 0 ? `${count(pipe.held)} held` : pipe.p99 === undefined ? "idle" : `p99 ${duration(pipe.p99)}`;
    return svg("a", { href: link(pipe.name) }, node(boxes[index], nodeWidth, pipe.name, [note], `pipe ${pipe.state}`));
  });
  const headings = ["Inputs", "Pipes", "Outputs"].map((text, index) =>
    svg("text", { class: "heading", x: index * middle, y: 12 }, text),
  );
  const height = Math.max(
    TOP,
    ...[...boxes, ...inputs.values(), ...outputs.values()].map((box) => box.y + box.height / 2),
  );
  const note = `The first ${pipes.length} of ${counted(matching.length, "pipe")}, those in trouble first. Filter to see others.`;
  return [
    svg(
      "svg",
      { width, height, "aria-label": "Topology" },
      ...headings,
      ...inputShapes,
      ...outputShapes,
      ...pipeShapes,
    ),
    ...(matching.length > pipes.length ? [html("p", { class: "muted" }, note)] : []),
  ];
}

/** @param {number} rate @param {boolean} hasErrors */
function edgeState(rate, hasErrors) {
  if (hasErrors) return rate > 0 ? "warn" : "bad";
  return rate > 0 ? "busy" : "idle";
}

/**
 * Puts each endpoint level with the middle of its edges, or as near below as there is room.
 * @param {{name: string, y: number}[]} ports @param {number} x @returns {Map<string, Box>}
 */
function column(ports, x) {
  const wishes = [...new Set(ports.map((port) => port.name))].map((name) => {
    const own = ports.filter((port) => port.name === name);
    return { name, wish: own.reduce((sum, port) => sum + port.y, 0) / own.length };
  });
  let free = TOP + NODE_HEIGHT / 2;
  return new Map(
    wishes
      .sort((left, right) => left.wish - right.wish)
      .map(({ name, wish }) => {
        const y = Math.max(wish, free);
        free = y + NODE_HEIGHT + GAP;
        return [name, { x, y, height: NODE_HEIGHT }];
      }),
  );
}

/**
 * Leaves a pipe's port in a straight line of length `reach`, which carries the label, then curves to its endpoint.
 * @param {number} x @param {number} y @param {number} reach @param {number} endX @param {number} endY
 * @param {string} label @param {string} kind
 */
function edge(x, y, reach, endX, endY, label, kind) {
  const bend = (x + reach + endX) / 2;
  return svg(
    "g",
    { class: `edge ${kind}` },
    svg("path", { d: `M${x},${y} h${reach} C${bend},${y} ${bend},${endY} ${endX},${endY}` }),
    svg("text", { x: x + Math.sign(reach) * 6, y: y - 5, "text-anchor": reach > 0 ? "start" : "end" }, label),
  );
}

/** @param {Box} box @param {number} width @param {string} name @param {(string | false)[]} notes @param {string} kind */
function node({ x, y, height }, width, name, notes, kind) {
  const padding = width / 16;
  /** @param {string} text @param {number} character */
  const fitted = (text, character) => {
    const room = Math.floor((width - padding) / character);
    return text.length > room ? `${text.slice(0, room - 1)}…` : text;
  };
  return svg(
    "g",
    { class: `node ${kind}` },
    svg("title", {}, name),
    svg("rect", { x, y: y - height / 2, width, height, rx: 8 }),
    svg("text", { class: "name", x: x + padding, y: y - 3 }, fitted(name, NAME_CHARACTER)),
    svg(
      "text",
      { class: "note", x: x + padding, y: y + 13 },
      fitted(notes.filter(Boolean).join(" · "), NOTE_CHARACTER),
    ),
  );
}
