// The views, the keyboard, and the server's state.

import { showChanges } from "./changes.js";
import { $, MODIFIER, OFFLINE, api, count, element, emit, notify, on } from "./common.js";
import { showGallery } from "./gallery.js";
import { showTeaching } from "./teach.js";

const VIEWS = { teach: showTeaching, gallery: showGallery, changes: showChanges };
let state = null;
let asked = 0;

function route() {
  const [name, argument] = location.hash.slice(1).split("/");
  const view = Object.hasOwn(VIEWS, name) ? name : "teach";
  for (const other of Object.keys(VIEWS)) {
    $(other).hidden = other !== view;
    $(`to-${other}`).setAttribute("aria-current", other === view);
  }
  return VIEWS[view](argument);
}

async function refresh() {
  const number = ++asked;
  const [now, before] = [await api("GET", "state"), state];
  if (number !== asked) return;
  state = now;
  if ($("notice").textContent === OFFLINE) notify("");
  const { task } = state;
  const running = task?.state === "running";
  const behind = state.captioned < state.images ? `, ${state.captioned.toLocaleString("en")} captioned` : "";
  $("counts").textContent =
    `${state.folder}: ${count(state.images, "image")}${behind} · ${state.taught} taught · version ${state.version}` +
    (state.field ? ` · field ${state.field}` : "");
  $("learn").firstChild.textContent = state.pending ? `Learn from ${state.pending}` : "Learn";
  $("learn").disabled = running || !state.pending;
  $("export").disabled = $("rollback").disabled = running;
  $("task").hidden = !running;
  if (running) {
    $("task-stage").textContent = task.stage;
    if (task.total) $("task-progress").value = task.done / task.total;
    else $("task-progress").removeAttribute("value");
  } else if (task && before && (before.task?.number !== task.number || before.task.state === "running")) {
    const learned = task.kind === "learn" && task.state === "done";
    // Someone in the middle of a caption is not pulled away from it.
    const typing = !$("teach").hidden && $("panel").dataset.touched === "true";
    const kind = task.state === "failed" || task.warning ? "error" : "";
    notify(task.message + (learned && typing ? ` ${MODIFIER}+C shows what changed.` : ""), kind);
    if (learned && !typing) location.hash = "changes";
  }
  if (state.problem && state.problem !== before?.problem) notify(state.problem, "error");
  emit("state", { now, before });
}

async function poll() {
  await refresh().catch((error) => notify(error.message, "error"));
  setTimeout(poll, state?.task?.state === "running" ? 500 : 2000);
}

for (const button of document.querySelectorAll("[data-key]")) {
  button.append(element("kbd", {}, `${MODIFIER}+${button.dataset.key}`));
}

addEventListener("keydown", (event) => {
  const held = MODIFIER === "Alt" ? event.altKey && !event.ctrlKey : event.ctrlKey && !event.altKey;
  if (!held || event.metaKey) return;
  const key = /^[a-z]$/i.test(event.key) ? event.key.toUpperCase() : event.code.replace(/^(Key|Digit)/, "");
  const button = [...document.querySelectorAll("[data-key]")].find((b) => b.dataset.key === key && b.offsetParent);
  if (!button) return;
  event.preventDefault();
  if (!event.repeat) button.click();
});

addEventListener("unhandledrejection", (event) => {
  event.preventDefault();
  notify(event.reason.message, "error");
});
addEventListener("hashchange", route);
on("changed", refresh);
for (const view of Object.keys(VIEWS)) $(`to-${view}`).onclick = () => (location.hash = view);
$("learn").onclick = async () => {
  await api("POST", "learn");
  notify("Learning takes about a minute. You can go on teaching.");
  await refresh();
};

poll();
route();
