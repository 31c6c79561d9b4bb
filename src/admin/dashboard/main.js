// Polls the gateway and draws the page.

/** @import {View} from "./measure.js" */
import { get, hasToken, setToken } from "./api.js";
import { byId, show } from "./dom.js";
import { counted, duration, rate } from "./format.js";
import { measure } from "./measure.js";
import { details, table } from "./pipes.js";
import { findProblems, headline, verdict } from "./problems.js";
import { resetTap, toggleTap } from "./tap.js";
import { topology } from "./topology.js";

const POLL_MILLISECONDS = 1000;
const TIMEOUT_MILLISECONDS = 5000;

const filter = /** @type {HTMLInputElement} */ (byId("filter"));
const token = /** @type {HTMLInputElement} */ (byId("token"));
const dialog = /** @type {HTMLDialogElement} */ (byId("detail"));

/** @type {View | undefined} */
let view;
let isReachable = true;

const chosenPipe = () => new URLSearchParams(location.hash.slice(1)).get("pipe");

async function poll() {
  try {
    const response = await get("status", AbortSignal.timeout(TIMEOUT_MILLISECONDS));
    view = measure(await response.json());
    isReachable = true;
  } catch {
    isReachable = false;
  }
  setTimeout(poll, POLL_MILLISECONDS);
  draw();
}

function draw() {
  document.body.classList.toggle("stale", !isReachable);
  if (!isReachable) {
    drawVerdict([{ state: "bad", title: "The gateway does not answer" }], "The figures below are the last known.");
  } else if (view) {
    const received = [...view.inputs.values()].reduce((sum, input) => sum + input.rate, 0);
    drawVerdict(findProblems(view), `${counted(view.pipes.length, "pipe")}, reading ${rate(received)}`);
    byId("about").textContent = `${view.version} · up ${duration(Math.floor(view.uptime))}`;
    drawLock(view);
  }
  if (view) drawPipes(view);
}

/** @param {import("./problems.js").Problem[]} problems @param {string} summary */
function drawVerdict(problems, summary) {
  document.title = `${headline(problems)} · pipe`;
  show(byId("problems"), [verdict(problems, summary)]);
}

/** @param {View} view */
function drawLock({ denied }) {
  byId("lock").hidden = !denied;
  byId("unlock").hidden = !denied?.wants_token;
  const isWrong = denied?.wants_token && hasToken();
  byId("lock-reason").textContent = isWrong
    ? "That is not the gateway's token."
    : `Error texts and tap are locked: ${denied?.reason}.`;
}

/** @param {View} view */
function drawPipes(view) {
  const wanted = filter.value.trim().toLowerCase();
  const pipes = view.pipes.filter(({ name, inputs, targets }) =>
    [name, ...inputs, ...targets.map((target) => target.output)].some((name) => name.toLowerCase().includes(wanted)),
  );
  show(byId("topology"), topology(pipes, view, byId("topology").clientWidth));
  show(byId("pipes"), [table(pipes, view)]);
  const chosen = chosenPipe();
  if (chosen)
    show(
      byId("facts"),
      details(
        view.pipes.find((pipe) => pipe.name === chosen),
        view,
      ),
    );
}

function navigate() {
  const chosen = chosenPipe();
  resetTap();
  byId("detail-name").textContent = chosen;
  if (chosen) dialog.showModal();
  else dialog.close();
  draw();
}

addEventListener("hashchange", navigate);
addEventListener("resize", draw);
filter.addEventListener("input", draw);
dialog.addEventListener("close", () => {
  history.replaceState(null, "", location.pathname);
  resetTap();
});
byId("tap").addEventListener("click", () => toggleTap(chosenPipe() ?? ""));
byId("lock").addEventListener("submit", (event) => {
  event.preventDefault();
  setToken(token.value);
  token.value = "";
});

navigate();
poll();
