// An audit: a random sample of the model's captions, one key for each verdict, and what the verdicts show.

import { $, api, confirmFirst, element, notify, on, remember } from "./common.js";
import { start } from "./export.js";
import { doubtsIn, legend, marked } from "./marks.js";
import { fetchPixels, loadInto } from "./pictures.js";

const AHEAD = 3;
const GLANCE = 300; // ms; a key pressed sooner was meant for the caption before

// `audit` is what the verdicts show; `waiting` has the captions that were drawn, and `judged` those judged in this tab.
let [audit, waiting, judged, status, shown] = [null, [], [], "", {}];
let [work, drawing, round] = [Promise.resolve(), false, 0];

const rate = () => Math.min(100, Math.max(1, $("rate").valueAsNumber || 90)) / 100;

function render() {
  const [item] = waiting;
  if (shown.item !== item) {
    const now = (shown = { item, since: Infinity });
    const picture = element("img", { alt: `The image ${item?.image?.name}`, onload: () => (now.since = performance.now()) });
    if (item?.image) loadInto(picture, item.image.id);
    else now.since = 0;
    $("audit-picture").replaceChildren(item?.image ? picture : "");
  }
  const doubts = item ? doubtsIn(item.caption, { text: item.caption, marked: item.marked }) : [];
  $("audit-caption").replaceChildren(...(item ? marked(item.caption, doubts) : [status]));
  $("audit-name").textContent = item ? [item.image?.name ?? "Its file is gone.", legend(item.caption, doubts)].filter(Boolean).join(" · ") : "";
  $("usable").disabled = $("unusable").disabled = !item;
  $("unjudge").disabled = !judged.length;
  $("bound").textContent = audit?.bound ?? "";
  $("scale").hidden = !audit?.judged;
  Object.assign($("bound-bar").style, { left: `${100 * audit?.low}%`, width: `${100 * (audit?.high - audit?.low)}%` });
  const passed = audit && !audit.outdated && audit.threshold !== null;
  const which = audit?.threshold ? `those with a confidence of ${audit.threshold} or more` : "all";
  $("passed").textContent = passed ? `At least ${Math.round(100 * rate())}% of ${which} are usable.` : audit?.judged ? "No captions have passed yet. More verdicts, or a lower share, may change that." : "";
  $("export-passed").disabled = !passed;
  if (!$("audit").hidden && (document.activeElement === document.body || document.activeElement.disabled)) $("audit").focus();
}

async function open(restart) {
  const own = ++round;
  [audit, waiting, judged, status] = [null, [], [], "Listing the model's captions…"];
  render();
  await work;
  const found = await api("POST", `audit?rate=${rate()}`, { restart }).catch((error) => error);
  if (own !== round) return;
  if (found instanceof Error) status = found.message;
  else [audit, status] = [found, found.outdated ? "This audit is of an earlier version's captions. Begin a new one." : "Captioning the next image…"];
  render();
  drawAhead();
}

// One at a time, so that the first is not kept waiting for the rest.
async function drawAhead() {
  if (drawing || !audit || audit.outdated || waiting.length >= AHEAD || $("audit").hidden) return;
  const own = round;
  drawing = true;
  await work;
  const [wanted, before] = [waiting.length + 1, judged.length];
  const items = await api("POST", `audit/draw?count=${wanted}`).catch((error) => error);
  drawing = false;
  if (own !== round) return drawAhead();
  if (items.status === 409) return open(false); // the server was started again
  if (items instanceof Error) return (status = items.message), render();
  const known = new Set([...waiting, ...judged].map((item) => item.number));
  for (const item of items.filter(({ number }) => !known.has(number))) waiting.push(item), item.image && fetchPixels(item.image.id);
  const isLast = items.length < wanted && before === judged.length;
  status = isLast ? "Every caption has a verdict." : "Captioning the next image…";
  render();
  if (!isLast) drawAhead();
}

// In turn. One that is not stored is asked for again.
function send(item, usable) {
  work = work.then(async () => {
    try {
      audit = await api("PUT", `audit/verdicts/${item.number}?rate=${rate()}`, { usable });
    } catch (error) {
      notify(`The verdict on ${item.image?.name} was not saved. ${error.message}`, "error");
      if (judged.includes(item)) [judged, waiting] = [judged.filter((other) => other !== item), [item, ...waiting]];
      if (error.status === 409) setTimeout(open, 0, false);
    }
    render();
  });
  render();
  drawAhead();
}

function judge(usable) {
  if (performance.now() - shown.since < GLANCE) return;
  judged.push(waiting.shift());
  send(judged.at(-1), usable);
}

export function showAudit() {
  $("audit").focus();
  return audit ? drawAhead() : open(false);
}

$("audit-format").append(...[...$("format").options].map((option) => option.cloneNode(true)));
for (const id of ["rate", "audit-format"]) remember($(id));
$("usable").onclick = () => judge(true);
$("unusable").onclick = () => judge(false);
$("unjudge").onclick = () => (waiting.unshift(judged.pop()), send(waiting[0], null));
$("rate").onchange = async () => audit && ((audit = await api("GET", `audit?rate=${rate()}`)), render());
$("export-passed").onclick = () => start("export", { format: $("audit-format").value, audited: rate() }, "");
$("restart-audit").onclick = () => confirmFirst("Begin a new audit? The verdicts so far will not count for it.", "Begin", () => open(true));
on("state", ({ now, before }) => {
  if (!before || now.version === before.version) return waiting.length || status.startsWith("Every") || drawAhead();
  audit = null;
  if (!$("audit").hidden) open(false);
});
