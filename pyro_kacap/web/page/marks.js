// Marks keywords and doubtful words under a caption. A span is [start, end] in the text's UTF-16 units.

import { element } from "./common.js";

const IN_WORD = /[\p{L}\p{N}]/u;

export function placeOf(keyword, text) {
  const escaped = keyword.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&").replace(/\s+/g, "\\s+");
  const found = new RegExp(`(?<![\\p{L}\\p{N}])${escaped}(?![\\p{L}\\p{N}])`, "iu").exec(text);
  return found && [found.index, found.index + found[0].length];
}

// The server counts code points.
export const toServer = (text, span) => span.map((place) => [...text.slice(0, place)].length);
const fromServer = (text, span) => span.map((place) => [...text].slice(0, place).join("").length);

// The marks of a caption that was judged, {text, marked}, in a text that may be an edit of it.
export function doubtsIn(text, judged) {
  if (!judged?.text) return [];
  const [old, most] = [judged.text, Math.min(text.length, judged.text.length)];
  let [head, tail] = [0, 0];
  while (head < most && old[head] === text[head]) head++;
  while (tail < most - head && old.at(-1 - tail) === text.at(-1 - tail)) tail++;
  const shift = text.length - old.length;
  const spans = judged.marked.map((span) => fromServer(old, span));
  if (old === text) return spans;
  return spans
    .flatMap(([start, end]) => (end <= head ? [[start, end]] : start >= old.length - tail ? [[start + shift, end + shift]] : []))
    .filter(([start, end]) => !IN_WORD.test(text[start - 1] ?? "") && !IN_WORD.test(text[end] ?? ""));
}

export function marked(text, doubts, keywords = []) {
  const spans = [...doubts.map((span) => [...span, "doubt"]), ...keywords.map((span) => [...span, "keyword"])];
  const cuts = [...new Set([0, text.length, ...spans.flatMap(([start, end]) => [start, end])])].sort((a, b) => a - b);
  return cuts.slice(1).map((end, i) => {
    const className = spans.filter((span) => span[0] <= cuts[i] && end <= span[1]).map((span) => span[2]).join(" ");
    return className ? element("span", { className }, text.slice(cuts[i], end)) : text.slice(cuts[i], end);
  });
}

export const legend = (text, doubts) => (doubts.length ? `Doubtful (wavy line): ${doubts.map((span) => text.slice(...span)).join(", ")}` : "");
