// Going from image to image. It never waits for the server, and the image changes only when the person moves on.

import { $, MODIFIER, api, clearError, isComposing, notify, on, remember, server } from "./common.js";
import { fateOfCaption, hasSeenPicture, missingKeywords, seenCaption } from "./composer.js";
import { model } from "./drafts.js";
import { keywordText } from "./keywords.js";
import { fetchPixels } from "./pictures.js";
import { changed, freshness, hasText, isEmpty, keywordsOf, lastEdit, record, take } from "./record.js";
import { save } from "./saving.js";

const ENOUGH_CORRECTED = 20;
const AHEAD = 2;
const DOUBLE_PRESS = 500; // ms

let [moves, answeredAt, fetching, exhausted] = [0, -Infinity, false, false];
let offered = null; // the open image, if it came as the next one to teach

function open(id) {
  moves += 1;
  record.open = id;
  record.upcoming = record.upcoming.filter((other) => other !== id);
  changed();
  if (!$("teach").hidden) {
    history.replaceState(null, "", id ? `#teach/${id}` : "#teach");
    $("keywords").focus();
  }
  if (id) refresh(id);
  fetchAhead();
}

async function refresh(id) {
  const [fresh, name] = [freshness(), record.sheets[id]?.image.name ?? ""];
  const image = await api("GET", `images/${id}?${new URLSearchParams({ name })}`).catch((error) => error);
  if (!(image instanceof Error)) take(fresh(image));
  else if (image.status === 404 && record.sheets[id]) record.sheets[id].missing = true; // any other shows with the caption
  const sheet = record.sheets[id];
  const isDone = sheet && !sheet.touched && (sheet.missing || (sheet.image.feedback && !lastEdit(id)));
  if (isDone && record.upcoming.includes(id)) record.upcoming = record.upcoming.filter((other) => other !== id);
  else if (isDone && record.open === id && offered === id) return advance();
  if (offered === id && !(image instanceof Error)) offered = null; // it has been seen now, and stays
  changed();
  if (isDone) fetchAhead();
}

function advance() {
  const next = record.sheets[record.upcoming[0]];
  if (next && record.early) {
    const keywords = [next.keywords, record.early].filter(Boolean).join(", ");
    Object.assign(next, { keywords, touched: true, typedEarly: true });
    record.early = "";
  }
  offered = next?.image.id;
  open(offered ?? null);
}

// The image that is left comes next again, if it still has to be answered.
export function visit(id) {
  const left = record.sheets[record.open];
  if (left && record.open !== id && (left.touched || isEmpty(left.base))) record.upcoming.unshift(record.open);
  offered = null;
  open(id);
}

async function fetchAhead() {
  if (fetching || record.upcoming.length >= AHEAD) return;
  const passed = () => [record.open, ...record.upcoming, ...record.skipped, ...record.edits.map((edit) => edit.id)];
  const [fresh, order, groups] = [freshness(), $("order").value, record.groups];
  fetching = true;
  const image = await api("POST", "next", { order, skipped: passed().filter(Boolean) }, AbortSignal.timeout(20_000)).catch(() => undefined);
  fetching = false;
  if (image === undefined) return; // it is asked for again when the server is next heard from
  const outdated = order !== $("order").value || (image ? passed().includes(image.id) || fresh(image).feedback : groups !== record.groups);
  if (!outdated) exhausted = !image;
  if (!outdated && image) record.upcoming.push(take(fresh(image)).image.id);
  if (image) fetchPixels(image.id);
  if (!record.open && record.upcoming.length) return advance();
  changed();
  if (image || outdated) fetchAhead();
}

export async function showTeaching(id) {
  if (!id || id === record.open) return record.open ? open(record.open) : advance();
  const [fresh, began] = [freshness(), moves];
  if (!record.sheets[id]) {
    const image = await api("GET", `images/${id}`).catch((error) => (error.status === 404 ? null : Promise.reject(error)));
    if (!image) return showTeaching();
    take(fresh(image));
  }
  if (began === moves || !record.sheets[record.open]?.touched) visit(id);
}

function answer(withCaption) {
  const sheet = record.sheets[record.open];
  if (!sheet) return exhausted || refuseEarly();
  if (sheet.typedEarly && !hasSeenPicture()) return notify(`Nothing was saved for ${sheet.image.name}: it has not been shown yet.`, "error");
  if (!sheet.touched && performance.now() - answeredAt < DOUBLE_PRESS) return;
  const [seen, keywords] = [withCaption ? seenCaption() : null, keywordsOf(sheet)];
  if (!seen?.text && !hasText(keywords)) {
    const why = withCaption && !seen ? "the caption has not been shown yet" : "there are no keywords";
    return notify(`Nothing was saved for ${sheet.image.name}: ${why}.`, "error");
  }
  let remark = fateOfCaption(sheet, "was");
  if (seen) {
    const missing = seen.text ? missingKeywords(sheet, seen.text) : [];
    remark = missing.length ? `The caption lacks: ${keywordText(missing)}.` : "";
  } else if (withCaption) {
    remark ||= "No caption was stored, since you had not seen it yet.";
  }
  const now = { keywords, caption: seen?.text ?? sheet.base.caption };
  save([{ sheet, now, accepted: Boolean(seen?.byModel) }], remark && `${remark} ${MODIFIER}+B goes back.`);
  answeredAt = performance.now();
  moveOn();
}

// Keywords that were answered with no image on screen are about none.
function refuseEarly() {
  const typed = hasText(record.early) ? `, so “${record.early}” was left out` : "";
  notify(`Nothing was saved: the next image has not come yet${typed}.`, "error");
  record.early = "";
  changed();
}

function moveOn() {
  record.back.push(record.open);
  advance();
}

function skip() {
  if (!record.open) return;
  if (!record.skipped.includes(record.open)) record.skipped.push(record.open);
  clearError();
  moveOn();
}

function back() {
  clearError();
  visit(record.back.pop());
}

export function showUndone(id) {
  if (record.back.at(-1) === id) record.back.pop();
  visit(id);
}

export function showRedone(id) {
  if (record.open === id) moveOn();
}

function advice() {
  const [state, unfamiliar] = [server.state, model.draft?.unfamiliar];
  if (!state || !record.open) return "";
  if (!unfamiliar) {
    return state.taught ? "" : "Type a few keywords, fix the caption if it needs it, and press Enter. After some images, press Learn.";
  }
  if (state.task?.kind === "learn" && state.task.state === "running") {
    return "The model is learning from what you accepted. Until it is done, this caption is the old model's.";
  }
  if (state.corrected < ENOUGH_CORRECTED) {
    return `The model does not know images like this yet. Correct the whole caption for about ${ENOUGH_CORRECTED} of ` +
      `them first (${state.corrected} so far), then press Learn. After that, keywords go a long way.`;
  }
  return state.pending
    ? `The model does not know images like this yet. Press Learn (${MODIFIER}+L) to teach it what you have accepted.`
    : "This image is unlike those that the model has learned, so correct its whole caption.";
}

function render() {
  const finished = !record.open && exhausted;
  [$("finished").hidden, $("viewport").hidden, $("keywords").readOnly] = [!finished, finished, finished];
  $("unskip").hidden = !record.skipped.length;
  $("back").disabled = !record.back.length;
  $("advice").textContent = advice();
}

function reorder() {
  record.upcoming = record.upcoming.filter((id) => record.sheets[id].touched);
  exhausted = false;
  fetchAhead();
}

for (const id of ["keywords", "caption"]) {
  $(id).addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || isComposing(event)) return;
    event.preventDefault();
    if (!event.repeat) answer(!event.shiftKey);
  });
  $(id).addEventListener("input", clearError);
}
$("answers").onmousedown = (event) => event.preventDefault(); // the keyword box keeps the focus
$("accept").onclick = () => answer(true);
$("keywords-only").onclick = () => answer(false);
$("skip").onclick = skip;
$("back").onclick = back;
$("unskip").onclick = () => ((record.skipped = []), reorder());
remember($("order"));
$("order").onchange = reorder;

for (const name of ["record", "drafted", "state"]) on(name, render);
on("state", () => $("teach").hidden || fetchAhead());
on("moved", () => [record.open, ...record.upcoming].filter(Boolean).forEach(refresh));
on("resolved", () => $("teach").hidden || $("keywords").focus());
