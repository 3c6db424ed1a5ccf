// Going from one marked word to the next, and offering to replace it or to take it out.
//
// A target is a caption on screen: {id, box, doubts, apply(text, [word, the one in its place or null])}.

import { $, api, button, element, notify } from "./common.js";
import { keywordList } from "./keywords.js";
import { toServer } from "./marks.js";

let [at, request] = [null, null];

// The keywords follow the choice, so that it teaches that fact also without the sentence.
export function withMended(keywords, mended = []) {
  return mended.reduce((list, [wrong, right]) => {
    const kept = list.filter((keyword) => ![wrong, right].some((word) => word?.toLowerCase() === keyword.toLowerCase()));
    return right ? [...kept, right] : kept;
  }, Array.isArray(keywords) ? keywords : keywordList(keywords));
}

// It begins with the caption that has the focus.
export function mendNext(targets) {
  const own = Math.max(0, targets.findIndex(({ box }) => box.closest(".card")?.contains(document.activeElement)));
  const all = [...targets.slice(own), ...targets.slice(0, own)];
  const words = all.flatMap((target) => target.doubts.map((span) => ({ target, span })));
  if (words.length) offer(words, 0);
  else notify("No word is marked as doubtful.");
}

async function offer(words, number) {
  const { target, span } = words[number];
  const [text, options] = [target.box.value, $("mend-options")];
  const word = text.slice(...span);
  at = { words, number };
  request?.abort();
  const { signal } = (request = new AbortController());
  (target.box.closest(".card") ?? target.box).scrollIntoView({ block: "nearest" });
  $("mend").classList.toggle("left", Boolean(target.box.closest(".card")) && target.box.getBoundingClientRect().right > innerWidth / 2);
  $("mend-title").textContent = `Is “${word}” wrong?`;
  $("mend-next").hidden = words.length < 2;
  // It holds the focus, so that a quick Enter does not close the dialog and the next accept the wrong word.
  options.replaceChildren(element("p", { className: "quiet", tabIndex: -1 }, "Looking for likelier words…"));
  if (!$("mend").open) $("mend").showModal();
  options.firstChild.focus();
  const found = await api("POST", `images/${target.id}/mend`, { caption: text, span: toServer(text, span) }, signal).catch((error) => error);
  if (signal.aborted) return;
  if (found instanceof Error) return (options.firstChild.textContent = found.message);
  const close = (act) => () => ($("mend").close(), act());
  const choices = found.map((option) => [option.word ? `“${option.word}”: ` : "Remove: ", option.text, () => target.apply(option.text, [word, option.word])]);
  choices.push(["Type another word", "", () => (target.box.focus(), target.box.setSelectionRange(...span))]);
  options.replaceChildren(...choices.map(([label, mended, act], i) => {
    const choice = button(element("kbd", {}, i + 1), close(act));
    choice.append(element("strong", {}, label), mended);
    choice.dataset.plainKey = i + 1;
    return choice;
  }));
  options.firstChild.focus();
}

$("mend-next").onclick = () => offer(at.words, (at.number + 1) % at.words.length);
$("mend").onclose = () => $("mend").open || request?.abort();
$("mend").onkeydown = (event) => {
  const next = { ArrowDown: "nextElementSibling", ArrowUp: "previousElementSibling" }[event.key];
  if (!next || event.target.parentElement !== $("mend-options")) return;
  event.preventDefault();
  event.target[next]?.focus();
};
