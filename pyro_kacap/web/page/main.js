// The views, the keyboard, and the server's state.

import { showAudit } from "./audit.js";
import { showChanges } from "./changes.js";
import { $, MODIFIER, api, clearError, count, emit, memory, notify, on, server, withKey } from "./common.js";
import "./export.js";
import "./field.js";
import { showGallery } from "./gallery.js";
import { changed, record } from "./record.js";
import "./replace.js";
import { redo, undo } from "./saving.js";
import { showTeaching, showRedone, showUndone } from "./teach.js";
import { keepToken, tokenIn } from "./token.js";

const VIEWS = { teach: showTeaching, gallery: showGallery, audit: showAudit, changes: showChanges };
const tabs = new BroadcastChannel("kacap");
let [asked, heard] = [0, 0];

function route() {
  const [name, argument] = location.hash.slice(1).split("/");
  const view = Object.hasOwn(VIEWS, name) ? name : "teach";
  for (const other of Object.keys(VIEWS)) {
    $(other).hidden = other !== view;
    $(`to-${other}`).setAttribute("aria-current", other === view);
  }
  if (view === "changes") $("to-changes").classList.remove("news");
  const shown = VIEWS[view](argument);
  changed();
  return shown;
}

// At once, so that the next key already goes to that view.
function go(view) {
  history.pushState(null, "", `#${view}`);
  clearError();
  return route();
}

async function refresh() {
  const number = ++asked;
  const now = await api("GET", "state", undefined, AbortSignal.timeout(30_000)).catch((error) => error);
  if (number < heard) return;
  heard = number;
  const problem = now instanceof Error ? now.message + (now.status ? "" : " Start `kacap serve` again, and keep this tab open.") : now.problem;
  $("problem").textContent = problem ?? "";
  $("new-token").hidden = now.status !== 401;
  if (now instanceof Error) return;
  $("new-address").value = "";
  const before = server.state;
  server.state = now;
  showCounts(now);
  showTask(now);
  emit("state", { now, before });
  if (now.edition !== before?.edition) emit("moved");
}

function showCounts({ folder, images, files, captioned, taught, corrected, accepted, version }) {
  const behind = captioned < images ? `, ${captioned.toLocaleString("en")} captioned` : "";
  const kinds = { corrected, accepted, "with keywords only": taught - corrected - accepted };
  const parts = Object.entries(kinds).filter(([, number]) => number).map(([kind, number]) => `${number} ${kind}`);
  const copies = files > images ? ` in ${count(files, "file")}` : "";
  const text = `${folder}: ${count(images, "image")}${copies}${behind} · ${taught} taught${taught ? ` (${parts.join(", ")})` : ""} · version ${version}`;
  Object.assign($("counts"), { textContent: text, title: text });
}

function showTask({ run, task, pending }) {
  const running = task?.state === "running";
  $("learn").firstChild.textContent = task?.interrupted ? "Learn again" : pending ? `Learn from ${pending}` : "Learn";
  $("learn").disabled = running || !pending;
  for (const control of document.querySelectorAll(".when-idle")) control.disabled = running;
  $("task").hidden = !running;
  if (running) {
    $("task-stage").textContent = task.stage;
    if (task.total) $("task-progress").value = task.done / task.total;
    else $("task-progress").removeAttribute("value");
  }
  // Its outcome has a box of its own, or the next answer's notice would wipe it.
  const id = `${run} ${task?.number}`;
  const news = task && !running && memory.get("dismissed") !== id;
  const learned = news && task.kind === "learn" && task.state === "done";
  if (learned && $("outcome").dataset.task !== id && $("changes").hidden) $("to-changes").classList.add("news");
  if (news) $("outcome").dataset.task = id;
  $("outcome").hidden = !news;
  $("outcome").className = `box actions ${task?.state === "failed" ? "bad" : task?.warning ? "warning" : ""}`;
  $("outcome-text").textContent = news ? [task.message + (learned ? ` ${MODIFIER}+C shows what changed.` : ""), ...task.advice].join("\n") : "";
}

function dismiss() {
  memory.set("dismissed", $("outcome").dataset.task ?? null);
  $("outcome").hidden = true;
}

async function poll() {
  await refresh();
  setTimeout(poll, server.state?.task?.state === "running" ? 500 : 1000);
}

for (const control of document.querySelectorAll("[data-key]")) withKey(control, control.dataset.key);

addEventListener("keydown", (event) => {
  const held = MODIFIER === "Alt" ? event.altKey && !event.ctrlKey : event.ctrlKey && !event.altKey;
  const plain = !event.altKey && !event.ctrlKey && !event.target.matches("input, textarea, select");
  if (!(held || plain) || event.metaKey) return;
  // By its place, on a layout whose keys give other letters.
  const key = /^[a-z]$/i.test(event.key) ? event.key.toUpperCase() : event.code.replace(/^(Key|Digit|Numpad)/, "");
  const controls = (document.querySelector("dialog[open]") ?? document).querySelectorAll("[data-key], [data-plain-key]");
  const control = [...controls].find((each) => each.dataset[held ? "key" : "plainKey"]?.toUpperCase() === key && each.getClientRects().length);
  if (!control) return;
  event.preventDefault();
  if (!event.repeat) control.click();
});

// The second click of a double click would land on the next image, or on what a dialog has uncovered.
let acted = false;
for (const name of ["mousedown", "click"]) {
  addEventListener(name, (event) => {
    if (event.detail < 2) acted = Boolean(event.target.closest("button:not(.repeats)"));
    else if (acted) event.preventDefault(), event.stopPropagation();
  }, true);
}

addEventListener("unhandledrejection", (event) => {
  event.preventDefault();
  notify(event.reason.message, "error");
});
addEventListener("hashchange", route);
addEventListener("storage", refresh); // another tab has brought a new token
$("new-address").oninput = ({ target }) => {
  if (!tokenIn(target.value)) return;
  keepToken(tokenIn(target.value));
  refresh();
};
on("changed", () => (tabs.postMessage(null), refresh()));
tabs.onmessage = refresh;
addEventListener("focus", refresh);
on("dismissed", dismiss);
for (const view of Object.keys(VIEWS)) $(`to-${view}`).onclick = () => go(view);
for (const closer of document.querySelectorAll("dialog .close")) closer.onclick = () => closer.closest("dialog").close();
$("dismiss").onclick = dismiss;
$("undo").onclick = () => {
  const answer = undo();
  if (answer.length === 1 && !$("teach").hidden) showUndone(answer[0].id);
};
$("redo").onclick = () => {
  const answer = redo();
  if (answer.length === 1 && !$("teach").hidden) showRedone(answer[0].id);
};
$("learn").onclick = async () => {
  await api("POST", "learn");
  const left = record.edits.length ? `, but for ${count(record.edits.length, "change")} not saved yet` : "";
  notify(`Learning what you taught${left}. It can take a few minutes, and you can go on teaching.`);
  await refresh();
};
// The last lines of a view can then be scrolled out from under the footer.
new ResizeObserver(([{ target }]) => document.body.style.setProperty("--footer", `${target.offsetHeight}px`)).observe($("footer"));

poll();
route();
