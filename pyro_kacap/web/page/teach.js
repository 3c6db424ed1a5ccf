// Going from image to image: accept, skip, back and undo.

import { loadTaughtWords } from "./chips.js";
import { $, MODIFIER, api, emit, memory, notify, on } from "./common.js";
import { compose, composed, isCurrent, recompose } from "./composer.js";
import { showPicture } from "./viewer.js";

const ENOUGH_CORRECTED = 20;
const KEPT = 500; // steps back, and undos

let picture = null;
let [state, unfamiliar, busy] = [null, false, false];

// Which images were passed, and how to take back each acceptance.
const trail = memory.get("trail", { back: [], skipped: [], undo: [] });

function saveTrail() {
  memory.set("trail", { ...trail, back: trail.back.slice(-KEPT), undo: trail.undo.slice(-KEPT) });
  $("back").disabled = !trail.back.length;
  $("undo").disabled = !trail.undo.length;
}

function startingPoint({ feedback, beside, caption, status }) {
  const keywords = feedback?.keywords.join(", ") ?? "";
  if (beside && beside === caption) return { keywords, own: { text: beside, origin: "from the .txt beside the image" } };
  if (feedback?.caption) return { keywords, own: { text: feedback.caption, origin: "yours" } };
  return { keywords: status !== "taught" && beside ? beside : keywords, own: null }; // that .txt holds tags
}

function open(next, typed = null) {
  picture = next;
  $("finished").hidden = Boolean(next);
  $("stage").hidden = $("panel").hidden = !next;
  $("panel").dataset.touched = Boolean(typed);
  saveTrail();
  memory.set("open", next && { id: next.id, stamp: next.feedback?.stamp ?? null, typed });
  if (!$("teach").hidden) history.replaceState(null, "", next ? `#teach/${next.id}` : "#teach");
  if (!next) return;
  showPicture(next);
  compose(next, typed ?? startingPoint(next));
  $("keywords").focus();
}

const openNext = async () => open(await api("POST", "next", { order: $("order").value, skipped: trail.skipped }));

export async function showTeaching(id) {
  const last = memory.get("open", null);
  id ??= last?.id;
  loadTaughtWords();
  if (picture && id === picture.id) return $("keywords").focus();
  if (picture) trail.back.push(picture.id);
  const wanted = id && (await api("GET", `images/${id}`).catch((e) => (e.status === 404 ? null : Promise.reject(e))));
  if (!wanted) return openNext();
  const typed = last?.id === id ? last.typed : null;
  // What was typed before a reload goes with the feedback that it was typed over.
  if (typed && (wanted.feedback?.stamp ?? null) !== last.stamp) return showConflict(wanted, typed);
  open(wanted, typed);
}

function showConflict(newer, typed) {
  const said = newer.feedback ? `“${newer.feedback.caption ?? newer.feedback.keywords.join(", ")}”` : "deleted";
  notify(`Not saved: this image's feedback was changed elsewhere, and is now ${said}. Accept to replace that.`, "error");
  open(newer, typed);
}

// One move at a time, so that a key pressed twice cannot accept an image that nobody has seen.
const move = (action) => async () => {
  if (busy) return;
  busy = true;
  await action().finally(() => (busy = false));
};

async function accept(withCaption) {
  if (!picture || (withCaption && !isCurrent())) return;
  const [typed, before, path] = [composed(), picture.feedback, `images/${picture.id}`];
  const body = { keywords: typed.keywords, caption: withCaption ? typed.caption : null, stamp: before?.stamp ?? null };
  try {
    picture = await api("PUT", `${path}/feedback`, body);
  } catch (error) {
    if (error.status !== 409) throw error;
    return showConflict(await api("GET", path), typed);
  }
  trail.undo.push({ id: picture.id, before, stamp: picture.feedback.stamp, typed });
  trail.back.push(picture.id);
  notify(`Saved for ${picture.name}: ${withCaption ? typed.caption : typed.keywords}`, "passing");
  emit("changed");
  loadTaughtWords();
  await openNext();
}

async function undo() {
  if (!trail.undo.length) return;
  const { id, before, stamp, typed } = trail.undo.at(-1);
  const path = `images/${id}/feedback`;
  const request = before
    ? api("PUT", path, { keywords: before.keywords, caption: before.caption ?? "", stamp })
    : api("DELETE", `${path}?stamp=${stamp}`);
  const restored = await request.catch((error) => {
    if (error.status) trail.undo.pop(); // it can never succeed, and must not block the earlier ones
    throw error;
  });
  trail.undo.pop();
  const earlier = trail.undo.findLast((step) => step.id === id && step.stamp === before?.stamp);
  if (earlier) earlier.stamp = restored.feedback.stamp;
  if (trail.back.at(-1) === id) trail.back.pop();
  notify(`Took back the feedback on ${restored.name}.`);
  emit("changed");
  open(restored, typed);
}

async function skip() {
  trail.skipped.push(picture.id);
  trail.back.push(picture.id);
  notify("");
  await openNext();
}

async function back() {
  if (trail.back.length) open(await api("GET", `images/${trail.back.pop()}`));
}

function advise() {
  let text = "";
  if (unfamiliar && state?.task?.kind === "learn" && state.task.state === "running") {
    text = "The model is learning from what you accepted. Until it is done, this caption is the old model's.";
  } else if (unfamiliar && state?.corrected < ENOUGH_CORRECTED) {
    text = `The model does not know images like this yet. Correct the whole caption for about ${ENOUGH_CORRECTED} of ` +
      `them first (${state.corrected} so far), then press Learn. After that, keywords go a long way.`;
  } else if (unfamiliar && state?.pending) {
    text = `The model does not know images like this yet. Press Learn (${MODIFIER}+L) to teach it what you have accepted.`;
  } else if (unfamiliar) {
    text = "This image is unlike those that the model has learned, so correct its whole caption.";
  } else if (state?.taught === 0) {
    text = "Type a few keywords, fix the caption if it needs it, and press Enter. After some images, press Learn.";
  }
  $("advice").textContent = text;
}

for (const id of ["keywords", "caption"]) {
  $(id).addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.isComposing) return;
    event.preventDefault();
    if (!event.repeat) $(event.shiftKey ? "keywords-only" : "accept").click();
  });
}
$("accept").onclick = move(() => accept(true));
$("keywords-only").onclick = move(() => accept(false));
$("skip").onclick = move(skip);
$("back").onclick = move(back);
$("undo").onclick = move(undo);
$("unskip").onclick = move(() => ((trail.skipped = []), openNext()));
$("order").value = memory.get("order", $("order").value);
$("order").onchange = () => memory.set("order", $("order").value);

on("edited", () => {
  $("panel").dataset.touched = true;
  memory.set("open", { ...memory.get("open"), typed: composed() });
});
on("drafted", (draft) => ((unfamiliar = draft.unfamiliar), advise()));
on("state", ({ now, before }) => {
  state = now;
  advise();
  if (before && before.version !== now.version) recompose();
});
