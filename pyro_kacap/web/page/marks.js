// Marks keywords and doubtful words under the caption, and names the doubtful ones in words.

import { $, element } from "./common.js";

const DOUBTFUL_ABOVE = 0.35;
const isWord = (text) => /[\p{L}\p{N}]/u.test(text);

export function placeOf(keyword, text) {
  const escaped = keyword.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&").replace(/\s+/g, "\\s+");
  const found = new RegExp(`(?<![\\p{L}\\p{N}])${escaped}(?![\\p{L}\\p{N}])`, "iu").exec(text);
  return found && [found.index, found.index + found[0].length];
}

function spansOf(text, draft) {
  const spans = [];
  if (text === draft?.text) {
    let from = 0;
    for (const word of draft.words) {
      const start = text.indexOf(word.text, from);
      from = start + word.text.length;
      if (word.keyword) spans.push([start, from, "keyword"]);
      else if (word.uncertainty > DOUBTFUL_ABOVE && isWord(word.text)) spans.push([start, from, "doubt"]);
    }
    return spans;
  }
  for (const keyword of draft?.keywords ?? []) {
    const place = placeOf(keyword, text);
    if (place) spans.push([...place, "keyword"]);
  }
  return spans.sort((a, b) => a[0] - b[0]);
}

export function mark(text, draft) {
  const [parts, doubtful] = [[], []];
  let done = 0;
  for (const [start, end, className] of spansOf(text, draft)) {
    if (start < done) continue;
    parts.push(text.slice(done, start), element("span", { className }, text.slice(start, end)));
    if (className === "doubt") doubtful.push(text.slice(start, end));
    done = end;
  }
  $("marks").replaceChildren(...parts, `${text.slice(done)} `);
  $("legend").textContent = doubtful.length ? `Doubtful (wavy line): ${doubtful.join(", ")}` : "";
}
