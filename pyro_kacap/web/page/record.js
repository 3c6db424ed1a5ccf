// The tab's one record of what is typed, shown, being saved and saved. The views draw it, and keep nothing of it.
//
// A label is {keywords, caption}; with neither, it stands for no feedback.
// A sheet is what the tab has of one image:
//   image     as the server last described it
//   base      the label that the typing began from
//   keywords  as typed
//   held      the caption that stays on screen, {text, origin}, or null while it follows the keywords
//   spare     a person's sentence that is not on screen, and can be chosen again
//   touched   it has typing that was not answered with
//   mended    the words that were taken out of its caption, each [word, the one in its place or null]
// An edit {token, id, name, was, now, field, renames, accepted, undoes, group, state} waits in `edits` until the server
// has confirmed it. Its state is "saving"; "unsent" while it is being tried again; "missing" until its file is back; or
// "conflict" or "refused", which wait for the person. An id belongs to an image's pixels, and not to its name.

import { count, emit, memory, notify, on } from "./common.js";
import { keywordText } from "./keywords.js";

const FORMAT = 2; // a tab that is reloaded after an upgrade must not read a record of another shape
const KEPT = 200; // steps back, undos, and sheets without typing

// The folder and workspace that the record is of. Each has its own.
export let place = memory.get("place", null);

export const record = {
  open: null, // the id of the image being taught
  early: "", // keywords that were typed before the next image came
  upcoming: [],
  back: [],
  skipped: [],
  sheets: {},
  edits: [],
  undo: [], // the edits of each answer, with the sheet as it was typed
  redo: [],
  made: {}, // by the token of each saved edit in `undo`: whether it changed anything, and what it replaced
  selected: {}, // the gallery's images that are ticked, as they were shown
  groups: 0,
  ...memory.get(`record ${FORMAT} ${place}`, {}),
};

export function changed() {
  [record.back, record.undo] = [record.back.slice(-KEPT), record.undo.slice(-KEPT)];
  const undoable = new Set([...record.undo.flat().map((edit) => edit.token), ...record.edits.map((edit) => edit.undoes)]);
  for (const token of Object.keys(record.made)) if (!undoable.has(token)) delete record.made[token];
  const needed = new Set([record.open, ...record.upcoming, ...record.back, ...record.edits.map((edit) => edit.id)]);
  const spare = Object.keys(record.sheets).filter((id) => !needed.has(id) && !record.sheets[id].touched);
  for (const id of spare.slice(0, -KEPT)) delete record.sheets[id];
  emit("record");
  memory.set(`record ${FORMAT} ${place}`, record);
}

on("state", ({ now }) => {
  if (now.place === memory.get("place", null)) return;
  memory.set("place", now.place);
  if (!place) return (place = now.place), changed();
  memory.set("left", record.edits.length || -1);
  history.replaceState(null, "", "#");
  location.reload();
});

if (memory.get("left", 0)) {
  if (memory.get("left") > 0) notify(`The server now has another folder. This tab keeps ${count(memory.get("left"), "unsaved change")} until it has the first again.`, "error");
  memory.set("left", 0);
}

export const hasText = (keywords) => /[^\s,;，；、]/.test(keywordText(keywords));
export const isEmpty = (label) => !label.caption && !hasText(label.keywords);
export const same = (a, b) => a.caption === b.caption && keywordText(a.keywords) === keywordText(b.keywords);
export const stored = ({ feedback }) => ({ keywords: feedback?.keywords ?? [], caption: feedback?.caption ?? "" });
export const lastEdit = (id) => record.edits.findLast((edit) => edit.id === id);
export const hasFailed = (edit) => ["conflict", "refused", "missing"].includes(edit.state);
export const hasTyping = (sheet) => sheet.touched && (hasText(sheet.keywords) || Boolean(sheet.held?.text.trim()));

export function describe({ keywords, caption }) {
  const parts = [caption && `“${caption}”`, hasText(keywords) && `keywords: ${keywordText(keywords)}`];
  return parts.filter(Boolean).join(", with ") || "no feedback";
}

// Without any typing: what is stored or on its way, or else what lies beside the image.
export function blankSheet(image, spare = null) {
  const edit = lastEdit(image.id);
  const base = edit?.now ?? stored(image);
  const sheet = { image, base, keywords: keywordText(base.keywords), held: null, spare, touched: false };
  if (image.from_file && image.caption !== base.caption && !edit?.now.caption) sheet.held = { text: image.caption, origin: "file" };
  else if (base.caption) sheet.held = { text: base.caption, origin: "person" };
  if (image.tags && isEmpty(base)) sheet.keywords = image.tags;
  return sheet;
}

// Typing stays, and goes on resting on the label that it was typed over.
export function take(image) {
  const old = record.sheets[image.id];
  delete record.sheets[image.id]; // so that the sheets stand in the order of their use
  return (record.sheets[image.id] = old?.touched ? { ...old, image, missing: false } : blankSheet(image, old?.spare));
}

// A description that was asked for before an edit was settled may be older than what the tab knows.
let clock = 0;
const settledAt = new Map();
export const settled = (id) => settledAt.set(id, ++clock);

export function freshness() {
  const asked = clock;
  return (image) => ((settledAt.get(image.id) ?? 0) > asked && record.sheets[image.id]?.image) || image;
}

// The keywords to store. Those of a box that was not changed stay exactly as they are.
export const keywordsOf = (sheet) => (sheet.keywords === keywordText(sheet.base.keywords) ? sheet.base.keywords : sheet.keywords);
