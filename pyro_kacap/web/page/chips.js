// Under the keyword box: completions of the word being typed, or else keywords that the model suggests.

import { $, MODIFIER, api, element, fill, insert, isComposing, on } from "./common.js";
import { keywordList, keywordText, lastKeyword } from "./keywords.js";

const SHOWN = 6;
const box = $("keywords");
let [taught, suggested] = [[], []];

async function loadTaughtWords() {
  taught = await api("GET", "words").catch(() => taught);
  showChips(suggested);
}

function offers() {
  const parts = keywordList(box.value.toLowerCase());
  const typing = lastKeyword(box.value).keyword.toLowerCase();
  const unused = (word) => !parts.includes(word.toLowerCase());
  const begun = (word) => typing && word.toLowerCase().startsWith(typing);
  const completions = [...new Set([...taught, ...suggested])].filter(begun).filter(unused);
  return completions.length ? [completions, true] : [suggested.filter(unused), false];
}

function take(word, completes) {
  const kept = (completes ? lastKeyword(box.value).before : box.value).replace(/[\s,;]*$/, "");
  insert(box, `${kept && ", "}${keywordText([word])}, `, kept.length, box.value.length);
}

export function showChips(suggestions) {
  suggested = suggestions;
  fill($("chips"), offers(), ([words, completes]) =>
    words.slice(0, SHOWN).map((word, i) => {
      const key = element("kbd", {}, completes && !i ? "→" : `${MODIFIER}+${i + 1}`);
      // Out of the tab order, so that Tab goes from the keywords to the caption.
      const chip = element("button", { tabIndex: -1, onclick: () => take(word, completes) }, word, key);
      chip.dataset.key = i + 1;
      return chip;
    }),
  );
}

box.addEventListener("keydown", (event) => {
  if (event.key !== "ArrowRight" || isComposing(event) || box.selectionStart < box.value.length) return;
  const [words, completes] = offers();
  if (completes) take(words[0], true);
});
on("moved", loadTaughtWords);
