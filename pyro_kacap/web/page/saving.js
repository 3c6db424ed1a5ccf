// Sending the record's edits, one answer at a time, and saying truly what became of each.

import { $, api, button, count, element, emit, fill, memory, notify, on, server, withKey } from "./common.js";
import { keywordText } from "./keywords.js";
import { blankSheet, changed, describe, hasFailed, isEmpty, place, record, same, settled, stored, take } from "./record.js";

const PATIENCE = 10_000; // ms for an answer, and a tenth of that for each edit in it
const LISTED = 5;
let sending = false;

// Each change is {sheet, now, accepted}. The remark is said when they are saved.
export function save(changes, remark = "") {
  const group = ++record.groups;
  const answer = changes.map(({ sheet, now, accepted = false }) => {
    const { id, name, feedback } = sheet.image;
    const edit = { id, name, was: sheet.base, now, field: server.state?.field ?? null, accepted, group, remark };
    const unanswered = ![keywordText(now.keywords), blankSheet(sheet.image).keywords].includes(sheet.keywords);
    const undo = { ...queue(edit), typed: sheet, oldField: feedback?.field ?? "" };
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
  for (const { id, name, was, now, typed, oldField } of answer) {
    queue({ id, name, was: now, now: was, field: oldField, accepted: false, group, undoing: true });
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
  const queued = { ...edit, state: "saving" };
  const failed = record.edits.find((other) => other.id === edit.id && hasFailed(other));
  record.edits.push(queued);
  if (failed) supersede(failed, queued);
  return { ...queued };
}

// The later edit takes the place of one that was never stored, so it replaces what that one would have.
function supersede(failed, later) {
  later.was = failed.was;
  remove(failed);
  if (!later.undoing || !same(later.was, later.now)) return;
  remove(later);
  settled(later.id);
  notify(`Nothing was saved for ${later.name}, so there was nothing to take back.`);
  take(record.sheets[later.id].image);
}

const remove = (edit) => (record.edits = record.edits.filter((other) => other !== edit));
const about = (edits) => (edits.length === 1 ? edits[0].name : count(edits.length, "image"));

async function send() {
  changed();
  const waiting = record.edits.filter((edit) => !hasFailed(edit));
  if (sending || !waiting.length) return;
  const edits = waiting.filter((edit) => edit.group === waiting[0].group);
  const body = edits.map(({ id, was, now, field, accepted }) => ({ id, was, now, field, accepted }));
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
  const [{ name, now, remark, undoing }] = edits;
  if (failed.length) notify(`Not saved: ${about(failed)}.${saved.length ? ` Saved ${about(saved)}.` : ""}`, "error");
  else if (edits.length > 1) notify(`${undoing ? "Took back the change to" : "Saved"} ${about(edits)}.`);
  else if (undoing) notify(`Took back the change to ${name}, which now has ${describe(now)}`, "passing");
  else notify(`Saved for ${name}: ${describe(now)}${remark ? `\n${remark}` : ""}`, remark ? "" : "passing");

  edits.forEach((edit, i) => {
    const { state, image, problem } = outcomes[i];
    settled(edit.id);
    if (state === "saved") remove(edit);
    else Object.assign(edit, { state, problem, theirs: image && stored(image) });
    if (image) emit("settled", take(image).image);
    const later = record.edits.find((other) => other.id === edit.id && other !== edit);
    if (later && state !== "saved") supersede(edit, later);
  });
  emit("changed");
}

function forget(edit) {
  const others = (answer) => answer.filter((step) => step.id !== edit.id);
  record.undo = record.undo.map(others).filter((answer) => answer.length);
}

function overwrite(edit) {
  forget(edit);
  const typed = blankSheet(record.sheets[edit.id].image);
  Object.assign(edit, { was: edit.theirs, state: "saving", group: ++record.groups, undoing: false });
  record.undo.push([{ ...edit, typed, oldField: typed.image.feedback?.field ?? "" }]);
  send();
}

function discard(edit) {
  remove(edit);
  forget(edit);
  const { image, touched } = record.sheets[edit.id];
  if (touched) record.sheets[edit.id].base = stored(image);
  else record.sheets[edit.id] = blankSheet(image, edit.now.caption || null);
  notify(`Dropped your change to ${edit.name}.`);
  changed();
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
  $("saving").textContent = record.edits.length ? `${count(record.edits.length, "change")} not saved yet` : "Every answer is saved";
  fill($("unsaved"), record.edits.filter((edit) => edit.state !== "saving"), (edits) => [
    ...edits.slice(0, LISTED).map((edit) => row(edit, edit === edits.find(hasFailed))),
    edits.length > LISTED ? `…and ${edits.length - LISTED} more.` : "",
  ]);
});

addEventListener("beforeunload", (event) => record.edits.length && !memory.get("left", 0) && event.preventDefault());
queueMicrotask(send); // what a reload interrupted
