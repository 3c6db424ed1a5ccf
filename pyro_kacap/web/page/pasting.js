// Keeping keywords apart: those that are pasted, and those typed after the ones that an image had already.

import { $, insert } from "./common.js";
import { keywordList, keywordText } from "./keywords.js";

const MARKER = /^[ \t]*(?:[-*+–—•◦▪‣·§o]\t|[-*+–—] +|[•◦▪‣·] *|\(?\d{1,3}[.)][ \t]+)(?=\S)/gm;
const CELL = /(?: *"((?:[^"]|"")*)" *(?=[\t\n,;]|$)[,;]?|([^\t\n]+))[\t\n]*|[\t\n]+/gy;
const box = $("keywords");
let whole = null; // the box's text, while it ends with a keyword that is finished

// Each cell of several is one keyword. A single one is read as if it were typed, unless it is in quotes.
function pasted(text) {
  const plain = text.replace(/\r\n?/g, "\n").replace(/[“„]([^“”„"\n]*)[”“]/g, '"$1"').replace(MARKER, "");
  const found = [...plain.matchAll(CELL)].filter(([, quoted, bare]) => (quoted ?? bare)?.trim());
  const cells = found.flatMap(([, quoted, bare]) => {
    if (quoted !== undefined) return quoted.replaceAll('""', '"').split("\n");
    return found.length === 1 || /^\s*,|,\s*$/.test(bare) || found.some(([all]) => /" *[,;]/.test(all)) ? keywordList(bare) : [bare];
  });
  return cells.map((cell) => cell.trim()).filter(Boolean);
}

export function finishKeyword() {
  whole = /[^\s,;]$/.test(box.value) ? box.value : null;
}

box.addEventListener("paste", (event) => {
  const [text, html] = ["text/plain", "text/html"].map((type) => event.clipboardData.getData(type));
  const cells = pasted(text);
  if (!cells.length || box.readOnly) return;
  event.preventDefault();
  const isCell = /[\t\r\n"]/.test(text) || /<t[dr]\b|google-sheets/i.test(html);
  const [before, after] = [box.value.slice(0, box.selectionStart), box.value.slice(box.selectionEnd)];
  // Words from elsewhere can go on with a phrase that was begun, but never with a word.
  const opens = (isCell ? /[^\s,;]\s*$/ : /[^\s,;]$/).test(before) && !/^\s*[,;]/.test(text);
  const closes = (isCell ? /^\s*[^\s,;]/ : /^[^\s,;]/).test(after) || (!after && /[,;]\s*$/.test(text));
  whole = null;
  insert(box, `${opens || /^\s*[,;]/.test(text) ? ", " : ""}${keywordText(cells)}${closes ? ", " : ""}`);
  if (isCell && !after) finishKeyword();
});

// It acts after the letter has come, since a change before that would end an input method's word.
function partFromWhole() {
  const [kept, typed] = [whole, box.value.slice(whole?.length)];
  whole = null;
  if (!kept || !box.value.startsWith(kept) || !/^[^\s,;，；、]/.test(typed)) return;
  box.value = `${kept}, ${typed}`;
  box.dispatchEvent(new Event("input"));
}

box.addEventListener("input", (event) => event.isComposing || partFromWhole(), true);
box.addEventListener("compositionend", partFromWhole);
// A person who places the caret means to go on with that word.
box.addEventListener("pointerdown", () => (whole = null));
box.addEventListener("keydown", (event) => ["End", "Home", "ArrowLeft", "ArrowRight"].includes(event.key) && (whole = null));
