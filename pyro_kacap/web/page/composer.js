// The keyword box and the caption that follows it. Nothing here records feedback.

import { showChips } from "./chips.js";
import { $, button, count, element, fill, isComposing, on, server, setValue } from "./common.js";
import { check, follow, model, retry } from "./drafts.js";
import { keywordList, keywordText } from "./keywords.js";
import { doubtsIn, legend, marked, placeOf } from "./marks.js";
import { mendNext, withMended } from "./mending.js";
import { finishKeyword } from "./pasting.js";
import { changed, hasFailed, isEmpty, lastEdit, record } from "./record.js";
import { pictureSince, showPicture } from "./viewer.js";

const GLANCE = 200; // ms; a key pressed sooner was on its way before the sentence came
const ORIGINS = { person: "yours", file: "from a file", chosen: "the model's, as you chose it" };
const [keywords, caption] = [$("keywords"), $("caption")];
let shown = { since: 0 };
let inBox = record.open; // the image whose keywords the box holds

const openSheet = () => record.sheets[record.open];
const isCurrent = (sheet) => model.draft?.asked === sheet.keywords;

function choices(sheet) {
  const { text, alternatives = [] } = (isCurrent(sheet) && model.draft) || {};
  const all = [sheet.spare, sheet.held?.origin !== "chosen" && sheet.held?.text, text, ...alternatives, sheet.held?.text];
  return [...new Set(all.filter(Boolean))];
}

export const hasSeenPicture = () => performance.now() - pictureSince() >= GLANCE;

// The caption that the person has had before their eyes, with these keywords and this image; or null.
export function seenCaption() {
  const [sheet, now] = [openSheet(), performance.now()];
  const typed = sheet.touched && sheet.held?.origin === "person";
  const byModel = !sheet.held || sheet.held.origin === "chosen";
  const read = hasSeenPicture() && (sheet.held || (isCurrent(sheet) && now - shown.since >= GLANCE));
  return typed || read ? { text: caption.value.trim(), byModel } : null;
}

export function missingKeywords(sheet, text) {
  const typed = isCurrent(sheet) ? model.draft.keywords : keywordList(sheet.keywords);
  return typed.filter((keyword) => !placeOf(keyword, text));
}

// What teaching the keywords alone would do to a sentence, as it "will be" or "was".
export function fateOfCaption({ base, held, touched }, tense) {
  const corrected = touched && held?.origin === "person" && held.text.trim() && held.text.trim() !== base.caption;
  const fates = [corrected && `Your correction ${tense} left out.`, base.caption && `The earlier caption ${tense} kept: “${base.caption}”`];
  return fates.filter(Boolean).join(" ");
}

function origin(sheet) {
  if (sheet.held) return `${ORIGINS[sheet.held.origin]}; Tab to edit it`;
  if (model.settled) return "provisional: still being written";
  if (!model.draft) return "";
  if (!isCurrent(sheet)) return "provisional: not yet for these keywords";
  return model.draft.quick ? "the model's, provisional: still being checked" : "the model's; Tab to edit it";
}

function savedState(sheet) {
  const edit = lastEdit(sheet.image.id);
  if (edit) return hasFailed(edit) || edit.state === "unsent" ? "not saved" : "saving…";
  if (sheet.touched) return "typed, not saved";
  return isEmpty(sheet.base) ? "" : sheet.base.caption ? "✓ saved" : "✓ keywords saved";
}

function warnings(sheet) {
  const checked = isCurrent(sheet) && !model.draft.quick ? model.draft : null;
  const missing = sheet.held && caption.value.trim() ? missingKeywords(sheet, caption.value) : [];
  return [
    sheet.missing ? "This image is no longer in the folder. An answer is kept until it is back." : model.problem?.message,
    sheet.image.note,
    ...(checked?.warnings ?? []),
    checked?.doubtful && caption.value === checked.text && "The model doubts this caption; compare it with the image.",
    missing.length && `The caption lacks: ${keywordText(missing)}.`,
  ].filter(Boolean);
}

// An answer can come after a quick hand has tabbed to the caption, to add to it or to type over it.
function showCaption(text) {
  const { selectionStart: start, selectionEnd: end, value } = caption;
  if (value !== text || shown.id !== record.open) shown = { id: record.open, since: performance.now() };
  if (value === text) return;
  caption.value = text;
  if (document.activeElement !== caption) return;
  const wordEnd = start === value.length ? text.length : start && start + /^\S*/.exec(text.slice(start))[0].length;
  caption.setSelectionRange(...(value && end - start === value.length ? [0, text.length] : [wordEnd, wordEnd]));
}

// Keywords that come with an image are finished, so a letter begins the next.
function showKeywords(sheet) {
  const text = sheet?.keywords ?? record.early;
  const isNew = inBox !== record.open || (!sheet?.touched && keywords.value !== text);
  setValue(keywords, text);
  if (isNew && !sheet?.typedEarly) finishKeyword();
  inBox = record.open;
}

// A caption that a person is typing keeps the marks of the one that it began as.
function doubts(sheet) {
  const known = [model.draft, model.checked, sheet && { text: sheet.image.caption, marked: sheet.image.marked }];
  const judged = known.find((each) => each?.text === caption.value && !each.quick) ?? (sheet?.held && sheet.judged);
  if (sheet && judged) sheet.judged = { text: judged.text, marked: judged.marked };
  return doubtsIn(caption.value, judged);
}

function showMarks(sheet) {
  const [text, found] = [caption.value, doubts(sheet)];
  const places = (model.draft?.keywords ?? []).map((keyword) => placeOf(keyword, text)).filter(Boolean);
  $("marks").replaceChildren(...marked(text, found, places), " ");
  $("legend").textContent = legend(text, found);
  $("doubts").hidden = !found.length;
  const [length, limit] = [[...text.trim()].length, server.state?.wording.max_chars ?? model.draft?.max_chars];
  const over = Boolean(limit) && length > limit;
  $("length").textContent = !sheet ? "" : limit ? `${length} / ${limit} characters${over ? ": too long" : ""}` : count(length, "character");
  $("length").classList.toggle("over", over);
}

// The last draft stays for as long as the next one begins like it, or somebody is about to edit it.
function draftText() {
  const last = model.draft?.text ?? "";
  return last.startsWith(model.settled) || document.activeElement === caption ? last : model.settled;
}

function render() {
  const sheet = openSheet();
  const epoch = server.state && JSON.stringify([server.state.version, server.state.field, server.state.wording]);
  follow(server.state && !$("teach").hidden ? record.open : null, sheet?.keywords, epoch);
  showPicture(sheet?.image);
  showKeywords(sheet);
  showCaption(sheet?.held?.text ?? draftText());
  if (sheet?.held && !$("teach").hidden && !(sheet.touched && sheet.held.origin === "person")) check(caption.value);
  showMarks(sheet);
  fill($("facts"), sheet?.image.facts ?? [], (facts) => facts.flatMap(([name, value]) => [element("dt", {}, name), element("dd", {}, value)]));
  showChips(model.suggestions);
  caption.readOnly = !sheet;
  caption.placeholder = sheet && !model.draft && !model.problem ? "Looking at the image…" : "";
  $("editor").classList.toggle("stale", Boolean(sheet && !sheet.held && !isCurrent(sheet)));
  $("origin").textContent = sheet ? origin(sheet) : "";
  $("saved").textContent = sheet ? savedState(sheet) : "";
  const fate = sheet && fateOfCaption(sheet, "will be");
  $("fate").textContent = fate ? `With “Keywords only”: ${fate}` : "";
  $("warnings").textContent = sheet ? warnings(sheet).map((text) => `⚠ ${text}`).join("\n") : "";
  fill($("alternatives"), [sheet ? choices(sheet) : [], caption.value], ([texts, current]) => {
    const buttons = texts.map((text) => button(text, () => (choose(text), keywords.focus())));
    buttons.forEach((choice, i) => choice.setAttribute("aria-current", texts[i] === current));
    const title = element("span", { className: "quiet" }, "Other captions: ↓ and ↑ in the keyword box");
    return buttons.length > 1 ? [title, ...buttons] : [];
  });
}

function choose(text) {
  const sheet = openSheet();
  if (sheet.held && sheet.held.origin !== "chosen") sheet.spare = sheet.held.text;
  const origin = text !== sheet.spare ? "chosen" : sheet.image.from_file && text === sheet.image.caption ? "file" : "person";
  Object.assign(sheet, { held: { text, origin }, touched: true });
  changed();
}

keywords.addEventListener("input", () => {
  const sheet = openSheet();
  if (!sheet) record.early = keywords.value;
  else Object.assign(sheet, { keywords: keywords.value, touched: true, held: sheet.held?.origin === "chosen" ? null : sheet.held });
  changed();
});

keywords.addEventListener("keydown", (event) => {
  const [step, all] = [{ ArrowDown: 1, ArrowUp: -1 }[event.key], record.open ? choices(openSheet()) : []];
  if (!step || isComposing(event) || !all.length) return;
  event.preventDefault();
  choose(all.at((all.indexOf(caption.value) + step) % all.length));
});

$("next-word").onclick = () => {
  const [id, sheet] = [record.open, openSheet()];
  const apply = (text, words) => {
    const own = record.sheets[id];
    Object.assign(own, { held: { text, origin: "person" }, keywords: keywordText(withMended(own.keywords, [words])), touched: true });
    changed();
    keywords.focus();
    finishKeyword();
  };
  mendNext([{ id, box: caption, doubts: doubts(sheet), apply }]);
};

caption.addEventListener("input", () => {
  Object.assign(openSheet(), { held: { text: caption.value, origin: "person" }, spare: null, touched: true });
  changed();
});

for (const name of ["record", "drafted", "state"]) on(name, render);
on("state", retry);
