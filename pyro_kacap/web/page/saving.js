// Sending the record's edits, one answer at a time, and saying truly what became of each.

import { $, api, button, count, element, emit, fill, memory, notify, on, server, withKey } from "./common.js";
import { keywordText } from "./keywords.js";
import { blankSheet, changed, describe, hasFailed, hasText, hasTyping, isEmpty, place, record, same, settled, stored, take } from "./record.js";

const PATIENCE = 10_000; // ms for an answer, and a tenth of that for each edit in it
const LISTED = 5;
let sending = false;

const newToken = () => crypto.getRandomValues(new Uint32Array(3)).join("-");
const chosenField = () => ({ field: server.state?.field ?? null, renames: server.state?.renames ?? null });

// Each change is {sheet, now, accepted}. The remark is said when they are saved. A field of null is kept as it is.
export function save(changes, remark = "", field = chosenField()) {
  record.redo = [];
  answerWith(changes, remark, field);
}

export function redo() {
  const answer = record.redo.pop();
  const changes = answer.map(({ id, was, now, accepted, typed }) => ({ sheet: { ...blankSheet(record.sheets[id]?.image ?? typed.image), base: was }, now, accepted }));
  answerWith(changes, "", { field: answer[0].field, renames: answer[0].renames });
  return answer;
}

function answerWith(changes, remark, field) {
  const group = ++record.groups;
  const answer = changes.map(({ sheet, now, accepted = false }) => {
    const { id, name } = sheet.image;
    const edit = { id, name, was: sheet.base, now, ...field, accepted, group, remark };
    const unanswered = ![keywordText(now.keywords), blankSheet(sheet.image).keywords].includes(sheet.keywords);
    const undo = { ...queue(edit), typed: sheet };
    const dropped = sheet.held?.origin === "person" && sheet.held.text.trim() !== now.caption;
    record.sheets[id] = blankSheet(sheet.image, dropped ? sheet.held.text : null);
    if (unanswered) Object.assign(record.sheets[id], { keywords: sheet.keywords, touched: true }); // a card has no keyword box
    return undo;
  });
  record.undo.push(answer);
  notify(`Saving ${about(answer)}…`, "passing");
  send();
}

// Takes back the last answer, and returns its edits.
export function undo() {
  const [answer, group] = [record.undo.pop(), ++record.groups];
  record.redo.push(answer);
  for (const { token, id, name, was, now, typed } of answer) {
    queue({ id, name, was: now, now: was, field: null, accepted: false, group, undoes: token });
    const sheet = record.sheets[id] ?? typed;
    // A first answer comes back as typing. After any other, the screen shows what is stored.
    if (sheet.touched && sheet !== typed) record.sheets[id] = { ...sheet, base: was };
    else if (isEmpty(was)) record.sheets[id] = { ...typed, image: sheet.image, base: was };
    else record.sheets[id] = blankSheet(sheet.image, typed.touched ? (typed.held?.text ?? null) : null);
  }
  notify(`Taking back ${about(answer)}…`, "passing");
  send();
  return answer;
}

function queue(edit) {
  const queued = { ...edit, token: newToken(), state: "saving" };
  const failed = record.edits.find((other) => other.id === edit.id && hasFailed(other));
  record.edits.push(queued);
  if (failed) supersede(failed, queued);
  return { ...queued };
}

// The later edit takes the place of one that was never stored, so it replaces what that one would have.
function supersede(failed, later) {
  later.was = failed.was;
  remove(failed);
  if (!later.undoes || !same(later.was, later.now)) return;
  remove(later);
  settled(later.id);
  notify(`Nothing was saved for ${later.name}, so there was nothing to take back.`);
  take(record.sheets[later.id].image);
}

// An undo puts back all that its edit replaced. If somebody else had given that answer first, it leaves theirs alone.
function asSent({ token, id, name, was, now, field, renames, accepted, undoes }) {
  const made = record.made[undoes];
  const undoing = made && (made.revised ? { restores: made.replaced, field: made.replaced?.field ?? "", renames: made.renames } : { now: was });
  return { token, id, name, was, now, field, renames, accepted, ...undoing };
}

const remove = (edit) => (record.edits = record.edits.filter((other) => other !== edit));
const about = (edits) => (edits.length === 1 ? edits[0].name : count(edits.length, "image"));

async function send() {
  changed();
  const waiting = record.edits.filter((edit) => !hasFailed(edit));
  if (sending || !waiting.length) return;
  const edits = waiting.filter((edit) => edit.group === waiting[0].group);
  const body = edits.map(asSent);
  sending = true;
  try {
    const outcomes = await api("PUT", `feedback?place=${place ?? ""}`, body, AbortSignal.timeout(PATIENCE * (1 + edits.length / 10)));
    settle(edits, outcomes);
  } catch (error) {
    if (error.status !== 413 && error.status !== 422) return retryLater(error);
    settle(edits, edits.map(() => ({ state: "refused", problem: error.message })));
  } finally {
    sending = false;
  }
  send();
}

// The server may have stored it. Sending it again is safe, and finds that out.
function retryLater(error) {
  for (const edit of record.edits.filter((other) => !hasFailed(other))) {
    Object.assign(edit, { state: "unsent", problem: `${error.message} It is kept in this tab, and tried again.` });
  }
  notify(`Not saved yet: ${about(record.edits.filter((edit) => edit.state === "unsent"))}.`, "error");
  changed();
  setTimeout(send, 1000);
}

function settle(edits, outcomes) {
  const saved = edits.filter((_, i) => outcomes[i].state === "saved");
  const failed = edits.filter((edit) => !saved.includes(edit));
  const [{ remark, undoes }, { image: first }] = [edits[0], outcomes[0]];
  const wasTheirs = (edit) => record.made[edit.undoes]?.revised === false && !same(edit.was, edit.now);
  if (failed.length) notify(`Not saved: ${about(failed)}.${saved.length ? ` Saved ${about(saved)}.` : ""}`, "error");
  else if (edits.length > 1) notify(`${undoes ? "Took back the change to" : "Saved"} ${about(edits)}.`);
  else if (wasTheirs(edits[0])) notify(`${first.name} got that answer elsewhere first, so it keeps ${describe(stored(first))}`);
  else if (undoes) notify(`Took back the change to ${first.name}, which now has ${describe(stored(first))}`, "passing");
  else notify(`Saved for ${first.name}: ${describe(stored(first))}${remark ? `\n${remark}` : ""}`, remark ? "" : "passing");

  edits.forEach((edit, i) => {
    const { state, image, problem, missing, revised, replaced, renames } = outcomes[i];
    settled(edit.id);
    if (state === "saved") remove(edit), (record.made[edit.token] = { revised, replaced, renames });
    else if (missing) Object.assign(edit, { state: "missing", problem: `${problem} The answer is kept in this tab, and saved when the file is back.` });
    else Object.assign(edit, { state, problem, theirs: image && stored(image) });
    if (image && wasTheirs(edit)) delete record.sheets[edit.id];
    if (image) emit("settled", take(image).image);
    const later = record.edits.find((other) => other.id === edit.id && other !== edit);
    if (later && state !== "saved") supersede(edit, later);
  });
  emit("changed");
}

function forget(edit) {
  const others = (answer) => answer.filter((step) => step.id !== edit.id);
  for (const steps of ["undo", "redo"]) record[steps] = record[steps].map(others).filter((answer) => answer.length);
}

function overwrite(edit) {
  forget(edit);
  const typed = blankSheet(record.sheets[edit.id].image);
  Object.assign(edit, { was: edit.theirs, state: "saving", group: ++record.groups, undoes: null });
  record.undo.push([{ ...edit, typed }]);
  send();
  emit("resolved");
}

function discard(edit) {
  remove(edit);
  forget(edit);
  const { image, held } = record.sheets[edit.id];
  record.sheets[edit.id] = blankSheet(image, (held?.origin === "person" && held.text) || edit.now.caption || null);
  notify(`Dropped your change to ${edit.name}.`);
  changed();
  emit("resolved");
}

function row(edit, first) {
  const why = edit.state === "conflict" ? `It was changed elsewhere, and now has ${describe(edit.theirs)}` : edit.problem;
  const keyed = (control, key) => (first ? withKey(control, key) : control);
  const choices = [button("Open", () => (location.hash = `teach/${edit.id}`))];
  if (edit.state === "conflict") choices.push(keyed(button("Replace it with mine", () => overwrite(edit)), "O"));
  if (hasFailed(edit)) choices.push(keyed(button("Drop mine", () => discard(edit)), "N"));
  const text = element("span", {}, element("strong", {}, `Not saved for ${edit.name}: `), `${describe(edit.now)}\n${why}`);
  return element("div", { className: "box bad actions" }, text, ...choices);
}

on("record", () => {
  $("undo").disabled = !record.undo.length;
  $("redo").hidden = !record.redo.length;
  $("saving").textContent = record.edits.length ? `${count(record.edits.length, "change")} not saved yet` : "Every answer is saved";
  fill($("unsaved"), record.edits.filter((edit) => edit.state !== "saving"), (edits) => [
    ...edits.slice(0, LISTED).map((edit) => row(edit, edit === edits.find(hasFailed))),
    edits.length > LISTED ? `…and ${edits.length - LISTED} more.` : "",
  ]);
});

on("moved", () => {
  for (const edit of record.edits) if (edit.state === "missing") edit.state = "saving";
  send();
});

addEventListener("beforeunload", (event) => {
  const unsaved = record.edits.length || hasText(record.early) || Object.values(record.sheets).some(hasTyping);
  if (unsaved && !memory.get("left", 0)) event.preventDefault();
});
queueMicrotask(send); // what a reload interrupted
