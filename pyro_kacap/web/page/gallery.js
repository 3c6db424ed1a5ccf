// The whole folder, a page at a time, where captions can be corrected and accepted too.

import { $, api, count, element, isComposing, notify, on, remember, setValue } from "./common.js";
import { keywordText } from "./keywords.js";
import { thumbnail } from "./pictures.js";
import { blankSheet, changed, freshness, hasFailed, lastEdit, record, stored, take } from "./record.js";
import { save } from "./saving.js";

const PAGE = 48;
const LABELS = {
  taught: "✓ taught", keywords: "keywords only", automatic: "automatic", doubtful: "? doubtful", file: "from a file",
  waiting: "not captioned yet", unreadable: "✗ unreadable",
};
let [offset, total, asked, pause] = [0, 0, 0, 0];
let cards = [];

class Card {
  constructor(image) {
    const open = element("button", { className: "open", title: "Open it to teach", hidden: Boolean(image.problem) });
    open.append(thumbnail(image.id, `Open ${image.name}`));
    open.onclick = () => (take(this.image), (location.hash = `teach/${image.id}`));
    this.image = image;
    this.box = element("input", { type: "checkbox", onchange: render });
    this.status = element("strong");
    this.text = element("textarea", { rows: 1, ariaLabel: `The caption of ${image.name}`, oninput: () => this.typed() });
    this.text.onkeydown = (event) => {
      if (event.key !== "Enter" || isComposing(event)) return;
      event.preventDefault();
      if (!event.repeat) accept([this]);
    };
    this.button = element("button", { onclick: () => accept([this]) }, "Accept");
    this.notes = element("span", { className: "quiet" });
    const name = element("label", { className: "quiet" }, this.box, ` ${image.name}`);
    this.node = element("div", { id: `card-${image.id}`, className: "card" }, open, name, this.status, this.text, this.notes, this.button);
  }

  get sheet() {
    const kept = record.sheets[this.image.id];
    return kept?.touched ? kept : blankSheet(this.image);
  }

  // A stored caption that was taken back is not the model's.
  get caption() {
    return this.sheet.held?.text ?? ((!this.image.feedback?.caption && this.image.caption) || "");
  }

  get isOpen() {
    return !this.image.problem && !["", this.sheet.base.caption].includes(this.caption.trim());
  }

  typed() {
    record.sheets[this.image.id] = { ...this.sheet, held: { text: this.text.value, origin: "person" }, touched: true };
    changed();
  }

  render() {
    const { id, status, confidence, beside, problem, note, feedback } = this.image;
    const edit = lastEdit(id);
    const unsaved = edit ? (hasFailed(edit) || edit.state === "unsent" ? "not saved" : "saving…") : this.sheet.touched && "typed, not saved";
    const unfamiliar = status === "doubtful" && confidence >= 0.5; // on such an image the confidence says little
    const sure = confidence === null ? "" : unfamiliar ? " · unfamiliar image" : ` · ${Math.round(100 * confidence)}% sure`;
    Object.assign(this.status, { className: unsaved ? "doubtful" : status, textContent: unsaved || LABELS[status] + sure });
    setValue(this.text, this.caption);
    const keywords = feedback?.keywords.length && `keywords: ${keywordText(feedback.keywords)}`;
    this.notes.textContent = [problem, keywords, beside && beside !== this.caption && `in a file: ${beside}`, note].filter(Boolean).join("\n");
    this.text.hidden = Boolean(problem);
    this.box.disabled = this.button.disabled = !this.isOpen;
    this.box.checked &&= this.isOpen;
  }
}

const selected = () => cards.filter((card) => card.box.checked);

// Only the caption is on the card, so the keywords stay as they are stored.
function accept(chosen) {
  const changes = chosen.filter((card) => card.isOpen).map(({ sheet, caption }) => {
    const accepted = !sheet.held || sheet.held.origin === "chosen";
    return { sheet, now: { keywords: sheet.base.keywords, caption: caption.trim() }, accepted };
  });
  if (changes.length) save(changes);
  else notify("Nothing was saved: there is no new caption to accept.");
}

function render() {
  if ($("gallery").hidden) return;
  for (const card of cards) card.render();
  // All of a caption is on view, since all of it would be accepted.
  for (const { text } of cards) text.style.height = "";
  const heights = cards.map(({ text }) => text.scrollHeight + 2);
  cards.forEach(({ text }, i) => (text.style.height = `${heights[i]}px`));
  const [open, chosen] = [cards.filter((card) => card.isOpen).length, selected().length];
  Object.assign($("select-all"), { disabled: !open, checked: open > 0 && chosen === open, indeterminate: chosen > 0 && chosen < open });
  $("accept-selected").disabled = !chosen;
  $("accept-selected").firstChild.textContent = chosen ? `Accept ${chosen} selected` : "Accept selected";
}

const isInUse = () => selected().length || $("cards").matches(":hover") || $("cards").contains(document.activeElement);

// In the background, nothing is moved or reworded under a hand that may be about to accept it.
async function load(background = false) {
  const [number, fresh] = [++asked, freshness()];
  const query = new URLSearchParams({ search: $("search").value, order: $("sort").value, offset, limit: PAGE });
  if ($("status").value) query.set("status", $("status").value);
  const page = await api("GET", `images?${query}`).catch((error) => (background ? null : Promise.reject(error)));
  if (number !== asked || !page) return;
  if (!page.images.length && offset) return turnTo(Math.max(0, offset - PAGE));
  const [images, old] = [page.images.map(fresh), new Map(cards.map((card) => [card.image.id, card]))];
  const still = background && cards.length && isInUse();
  for (const image of images) {
    const card = old.get(image.id);
    if (card && !(still && card.caption)) card.image = image;
  }
  if (!still) {
    const next = images.map((image) => old.get(image.id) ?? new Card(image));
    if (next.length !== cards.length || next.some((card, i) => card !== cards[i])) $("cards").replaceChildren(...next.map((card) => card.node));
    [cards, total] = [next, page.total];
    const range = `${(offset + 1).toLocaleString("en")}–${(offset + cards.length).toLocaleString("en")}`;
    $("range").textContent = cards.length ? `${range} of ${count(total, "image")}` : "No image matches.";
    $("earlier").disabled = offset === 0;
    $("later").disabled = offset + PAGE >= total;
  }
  render();
}

function turnTo(start) {
  offset = start;
  return load();
}

// Accepted cards stay on the page, but have left the filter, or gone to the end of the order.
function hasLeft({ image }) {
  if ($("status").value && image.status !== $("status").value) return true;
  return $("sort").value !== "files" && Boolean(stored(image).caption) && cards.some((card) => card.image.confidence !== null);
}

export function showGallery() {
  $("search").focus();
  return load();
}

for (const id of ["search", "status", "sort"]) remember($(id));
$("search").oninput = () => {
  clearTimeout(pause);
  pause = setTimeout(turnTo, 150, 0);
};
$("status").onchange = $("sort").onchange = () => turnTo(0);
$("earlier").onclick = () => turnTo(Math.max(0, offset - PAGE));
$("later").onclick = () => turnTo(offset + cards.filter((card) => !hasLeft(card)).length);
$("select-all").onchange = ({ target }) => {
  for (const card of cards) card.box.checked = target.checked;
  render();
};
$("accept-selected").onclick = () => accept(selected());
addEventListener("resize", render);
on("record", render);
on("settled", (image) => cards.filter((card) => card.image.id === image.id).forEach((card) => (card.image = image)));
on("state", ({ now, before }) => {
  if (!$("gallery").hidden && (!cards.length || JSON.stringify(now) !== JSON.stringify(before))) load(true);
});
