// The whole folder, a page at a time. A page lies between two places in the order, so that no image slides past unseen.

import { Card, accept, isOpen, select } from "./card.js";
import { $, api, count, memory, on, remember } from "./common.js";
import { mendNext } from "./mending.js";
import { changed, freshness, record } from "./record.js";

const PAGE = 48;
const scroller = () => (document.querySelector("main").scrollHeight > document.querySelector("main").clientHeight ? document.querySelector("main") : document.scrollingElement);

// Where each page so far begins, where this one ends, and how far it is scrolled.
const place = memory.get("gallery", { starts: [], end: null, scrolled: 0 });
let [asked, pause, cards, isBehind] = [0, 0, [], false];
let isTurning = false; // the person has asked for a page, and it has not come yet

const inPictures = () => $("search-in").value === "pictures" && /[\p{L}\p{N}]/u.test($("search").value);

// A search in the pictures ranks them all, so it shows no more than its page.
export function shownImages() {
  return inPictures() ? { ids: cards.map((card) => card.image.id) } : { search: $("search").value, status: $("status").value || null };
}

function render() {
  if ($("gallery").hidden) return;
  for (const card of cards) card.render();
  const [open, chosen] = [cards.filter((card) => isOpen(card.image)).length, cards.filter((card) => card.box.checked).length];
  Object.assign($("select-all"), { disabled: !open, checked: open > 0 && chosen === open, indeterminate: chosen > 0 && chosen < open });
  const all = Object.keys(record.selected).length;
  $("accept-selected").disabled = $("unselect").hidden = !all;
  $("accept-selected").firstChild.textContent = all ? `Accept ${all} selected${all > chosen ? `, ${all - chosen} not on this page` : ""}` : "Accept selected";
  $("next-card-word").disabled = !cards.some((card) => card.doubts.length);
  $("sort").disabled = inPictures();
}

const isInUse = () => $("cards").matches(":hover") || $("cards").contains(document.activeElement) || $("mend").open;

function query() {
  const order = inPictures() ? "shows" : $("sort").value;
  const wanted = { search: $("search").value, order, limit: PAGE, status: $("status").value, after: place.starts.at(-1), until: place.end };
  return new URLSearchParams(Object.entries(wanted).filter(([, value]) => value));
}

// In the background, no card is moved or reworded by the model under a hand that may be about to accept it. Changes
// to the folder and the feedback always show.
async function load(background = false) {
  const [number, fresh] = [++asked, freshness()];
  isTurning ||= !background;
  const page = await api("GET", `images?${query()}`).catch((error) => (background ? null : Promise.reject(error)));
  isBehind = !page;
  if (number !== asked || !page) return;
  const [images, still] = [page.images.map(fresh), !isTurning && cards.length > 0 && isInUse()];
  if (!images.length && !still && (place.end || place.starts.length)) return turnTo(place.end ? place.starts : place.starts.slice(0, -1));
  const old = new Map(cards.map((card) => [card.image.id, card]));
  const next = images.map((image) => old.get(image.id) ?? new Card(image));
  const left = still ? cards.filter((card) => !next.includes(card)) : [];
  const others = await Promise.all(left.map(({ image }) => api("GET", `images/${image.id}`).then(fresh, (error) => error.status !== 404 && image)));
  if (number !== asked) return;
  for (const image of [...images, ...others.filter(Boolean)]) {
    const card = old.get(image.id);
    const isReworded = card?.caption && image.caption !== card.image.caption && !image.feedback && !card.image.feedback && !image.from_file && !card.image.from_file;
    if (card) card.image = isReworded && (still || card.box.checked) ? { ...card.image, name: image.name, copies: image.copies } : image;
  }
  const gone = left.filter((_, i) => !others[i]);
  show(still ? [...cards.filter((card) => !gone.includes(card)), ...next.filter((card) => !cards.includes(card))] : next);
  if (isTurning) scroller().scrollTop = place.scrolled;
  [isBehind, isTurning] = [still, false];
  place.end = page.end;
  memory.set("gallery", place);
  showRange(page);
}

// A card that stays is not taken out, which would cost it the focus.
function show(next) {
  for (const card of cards) if (!next.includes(card)) card.node.remove();
  next.forEach((card, i) => $("cards").children[i] === card.node || $("cards").insertBefore(card.node, $("cards").children[i] ?? null));
  cards = next;
  render();
}

function showRange({ total, offset, images, end, unseen }) {
  const range = `${(offset + 1).toLocaleString("en")}–${(offset + images.length).toLocaleString("en")} of ${count(total, "image")}`;
  const waiting = unseen ? ` Still looking at ${unseen.toLocaleString("en")} more.` : "";
  $("range").textContent = (images.length ? range + (inPictures() ? ", the likeliest first." : "") : total ? `${count(total, "image")} on other pages.` : "No image matches.") + waiting;
  $("try-pictures").hidden = total > 0 || $("search-in").value === "pictures" || !$("search").value.trim();
  $("earlier").disabled = !place.starts.length;
  $("later").disabled = !end;
}

function turnTo(starts) {
  Object.assign(place, { starts, end: null, scrolled: 0 });
  $("later").disabled = true; // until it is known where this page ends
  return load();
}

export function showGallery() {
  $("search").focus({ preventScroll: true });
  return load();
}

for (const id of ["search", "search-in", "status", "sort"]) remember($(id));
$("search").oninput = () => {
  clearTimeout(pause);
  pause = setTimeout(turnTo, inPictures() ? 400 : 150, []);
};
$("status").onchange = $("sort").onchange = $("search-in").onchange = () => turnTo([]);
$("try-pictures").onclick = () => {
  memory.set("search-in", ($("search-in").value = "pictures"));
  $("search").focus();
  return turnTo([]);
};
$("earlier").onclick = () => turnTo(place.starts.slice(0, -1));
$("later").onclick = () => turnTo([...place.starts, place.end]);
$("select-all").onchange = ({ target }) => (cards.forEach((card) => select(card.image, target.checked)), changed());
$("unselect").onclick = () => ((record.selected = {}), changed());
$("accept-selected").onclick = () => accept(Object.values(record.selected));
$("next-card-word").onclick = () => mendNext(cards.map((card) => card.target));
addEventListener("scroll", () => {
  if ($("gallery").hidden || isTurning) return;
  place.scrolled = scroller().scrollTop;
  memory.set("gallery", place);
}, true);
on("record", render);
on("settled", (image) => cards.filter((card) => card.image.id === image.id).forEach((card) => (card.image = image)));
on("state", ({ now, before }) => {
  if (!$("gallery").hidden && ((isBehind && !isInUse()) || JSON.stringify(now) !== JSON.stringify(before))) load(true);
});
