// The server, the notice line, and building elements. Text always goes in as text, never as markup.

import { authorization } from "./token.js";

export const $ = (id) => document.getElementById(id);

// On a Mac, Option types letters such as ü and ß.
export const MODIFIER = /Mac|iPad/.test(navigator.platform) ? "Ctrl" : "Alt";

export function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

export const button = (text, onclick, className = "") => element("button", { onclick, className, type: "button" }, text);

export function withKey(control, key) {
  control.dataset.key = key;
  control.append(element("kbd", {}, `${MODIFIER}+${key}`));
  return control;
}

// Rebuilding a part that has not changed would swallow a click on it, and take its focus.
export function fill(parent, content, build) {
  const key = JSON.stringify(content);
  if (parent.filledWith !== key) parent.replaceChildren(...build(content));
  parent.filledWith = key;
}

// Setting a box to the text that it has would end an input method's word, and move the caret.
export function setValue(box, text) {
  if (box.value !== text) box.value = text;
}

// As typing does, so that the browser's own undo takes it back.
export function insert(box, text, start = box.selectionStart, end = box.selectionEnd) {
  box.focus();
  box.setSelectionRange(start, end);
  document.execCommand("insertText", false, text);
}

// What is confirmed is fixed when the question is asked, whatever changes behind it.
export function confirmFirst(question, answer, act) {
  $("confirm-text").textContent = question;
  Object.assign($("confirm-yes"), { textContent: answer, onclick: () => ($("confirm").close(), act()) });
  $("confirm").showModal();
}

// Safari ends the composition first, and marks the key that confirmed it only by this code.
export const isComposing = (event) => event.isComposing || event.keyCode === 229;

// The kind is "error", or "passing" for a line that may be cut short.
export function notify(text, kind = "") {
  Object.assign($("notice"), { textContent: text, className: kind });
}

export function clearError() {
  if ($("notice").className === "error") notify("");
}

// An error has the server's `status`, or none if no answer came. `onLine` hears the lines before the last.
export async function api(method, path, body, signal, onLine) {
  const headers = { "Content-Type": "application/json", ...authorization() };
  const options = { method, signal, headers, body: JSON.stringify(body) };
  const unanswered = () => Promise.reject(new Error("The server did not answer."));
  const response = await fetch(`api/${path}`, options).catch(unanswered);
  if (response.ok && onLine) {
    const last = await lastLine(response, onLine).catch(unanswered);
    if (last.detail) throw Object.assign(new Error(last.detail), { status: 422 });
    return last;
  }
  if (response.ok) return response.json().catch(unanswered);
  const { detail } = await response.json().catch(() => ({ detail: `The server failed (${response.status}).` }));
  throw Object.assign(new Error(detail), { status: response.status });
}

async function lastLine(response, onLine) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let part = await reader.read(); !part.done; part = await reader.read()) {
    const lines = (rest + part.value).split("\n");
    rest = lines.pop();
    for (const line of lines) onLine(JSON.parse(line));
  }
  return JSON.parse(rest);
}

export const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

// Per tab, and kept over a reload.
export const memory = {
  get: (key, fallback) => JSON.parse(sessionStorage.getItem(key)) ?? fallback,
  set: (key, value) => sessionStorage.setItem(key, JSON.stringify(value)),
};

export function remember(control) {
  const property = control.type === "checkbox" ? "checked" : "value";
  control[property] = memory.get(control.id, control[property]);
  control.addEventListener("input", () => memory.set(control.id, control[property]));
}

const events = new EventTarget();
export const emit = (name, detail) => events.dispatchEvent(new CustomEvent(name, { detail }));
export const on = (name, listener) => events.addEventListener(name, (event) => listener(event.detail));

// The server's state as last heard, or null. Each time it is heard, "state" is emitted; and "moved" too if the folder,
// the feedback or the fields have changed, whoever changed them.
export const server = { state: null };
