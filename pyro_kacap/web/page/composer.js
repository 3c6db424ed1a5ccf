// The keyword box and the caption that follows it. Nothing here records feedback.

import { showChips, suggest } from "./chips.js";
import { $, api, element, emit, notify } from "./common.js";
import { mark } from "./marks.js";

const PAUSE = 350; // ms without typing, after which new words are looked up, and doubts and warnings are shown
const [keywords, caption] = [$("keywords"), $("caption")];

let picture = null;
let draft = null; // the model's latest answer, with the keywords that it answered
let own = null; // a person's text; while it is the one shown, typing keywords leaves it alone
let showingOwn = false;
let [asking, settled, pause] = [false, true, 0];

const choices = () => [...new Set([own?.text, draft?.text, ...(draft?.alternatives ?? [])].filter(Boolean))];

export const composed = () => ({ keywords: keywords.value, caption: caption.value, own: showingOwn ? own : null });

// A caption for other keywords than those in the box must not be accepted.
export const isCurrent = () => showingOwn || draft?.asked === keywords.value;

export function compose(next, start) {
  [picture, draft, own, showingOwn, settled] = [next, null, start.own, Boolean(start.own), true];
  keywords.value = start.keywords;
  caption.value = own?.text ?? "";
  suggest([]);
  render();
  ask(false).then(() => suggestFor(next));
}

async function suggestFor(shown) {
  if (picture !== shown || !draft) return;
  const words = await api("GET", `images/${shown.id}/suggestions`);
  if (picture === shown) suggest(words);
}

export function recompose() {
  if (picture && $("panel").dataset.touched !== "true") compose(picture, composed());
}

// One quick request at a time, for whatever the box holds by then.
async function ask(quick) {
  if (quick && asking) return;
  const [shown, asked] = [picture, keywords.value];
  const stillWanted = () => picture === shown && (quick || asked === keywords.value);
  asking ||= quick;
  try {
    const answer = await api("POST", `images/${shown.id}/caption`, { keywords: asked, quick });
    if (stillWanted()) {
      const chosen = draft?.asked === asked && caption.value !== draft.text;
      draft = { ...answer, asked, provisional: quick };
      if (!showingOwn && !chosen) showDraft();
      render();
    }
  } catch (error) {
    if (stillWanted()) notify(error.message, "error");
  }
  if (!quick) return;
  asking = false;
  if (picture !== shown || asked !== keywords.value) await ask(true);
  else if (settled && draft?.provisional) await ask(false);
}

// An answer can come after a quick hand has tabbed to the caption and selected it, to type over it.
function showDraft() {
  if (caption.value === draft.text) return;
  const { selectionStart: start, selectionEnd: end, value } = caption;
  caption.value = draft.text;
  if (document.activeElement !== caption) return;
  caption.setSelectionRange(start, end - start === value.length ? draft.text.length : start);
}

function choose(text) {
  showingOwn = text === own?.text;
  caption.value = text;
  render();
  emit("edited");
}

function render() {
  mark(caption.value, draft);
  caption.placeholder = draft ? "" : "Looking at the image…";
  $("origin").textContent = `${showingOwn ? own.origin : "the model's"}; Tab to edit it`;
  const doubt = draft?.doubtful && caption.value === draft.text ? ["The model doubts this caption; compare it with the image."] : [];
  $("warnings").textContent = settled ? [...(draft?.warnings ?? []), ...doubt].map((text) => `⚠ ${text}`).join("\n") : "";
  const buttons = choices().map((text) => {
    const button = element("button", { onclick: () => (choose(text), keywords.focus()) }, text);
    button.setAttribute("aria-current", text === caption.value);
    return button;
  });
  const title = element("span", { className: "quiet" }, "Other captions: ↓ and ↑ in the keyword box");
  $("alternatives").replaceChildren(...(buttons.length > 1 ? [title, ...buttons] : []));
  if (draft) emit("drafted", draft);
}

keywords.addEventListener("input", () => {
  settled = false;
  clearTimeout(pause);
  pause = setTimeout(() => {
    settled = true;
    if (draft?.provisional && !asking) ask(false);
    else render();
  }, PAUSE);
  showChips();
  emit("edited");
  ask(true);
});

keywords.addEventListener("keydown", (event) => {
  const [step, all] = [{ ArrowDown: 1, ArrowUp: -1 }[event.key], choices()];
  if (!step || event.isComposing || !all.length) return;
  event.preventDefault();
  choose(all.at((all.indexOf(caption.value) + step) % all.length));
});

caption.addEventListener("input", () => {
  own = { text: caption.value, origin: "yours" };
  showingOwn = true;
  render();
  emit("edited");
});
