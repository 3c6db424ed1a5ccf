// The whole folder, a page at a time.

import { $, api, count, element, emit, notify, on, pixels } from "./common.js";

const PAGE = 48;
const LABELS = {
  taught: "✓ taught", automatic: "automatic", doubtful: "? doubtful", file: "from a .txt",
  waiting: "not captioned yet", unreadable: "✗ unreadable",
};
let [offset, asked, shown, pause] = [0, 0, "", 0];

function card({ id, name, status, caption, beside, problem }) {
  const lines = [element("strong", { className: status }, LABELS[status]), element("span", { className: "text" }, problem ?? caption ?? "")];
  if (beside && beside !== caption) lines.push(element("span", { className: "text quiet" }, `.txt: ${beside}`));
  const image = element("img", { alt: "", loading: "lazy", ...(!problem && { src: pixels(id, 320) }) });
  const properties = { id: `card-${id}`, className: "card", onclick: () => (location.hash = `teach/${id}`) };
  return element("button", properties, image, ...lines, element("span", { className: "quiet" }, name));
}

async function load() {
  const number = ++asked;
  const query = new URLSearchParams({ search: $("search").value, offset, limit: PAGE });
  if ($("status").value) query.set("status", $("status").value);
  const page = await api("GET", `images?${query}`);
  if (number !== asked || JSON.stringify(page) === shown) return;
  shown = JSON.stringify(page);
  const focused = document.activeElement.id;
  $("cards").replaceChildren(...page.images.map(card));
  if (focused.startsWith("card-")) $(focused)?.focus({ preventScroll: true });
  const range = `${(offset + 1).toLocaleString("en")}–${(offset + page.images.length).toLocaleString("en")}`;
  $("range").textContent = page.images.length ? `${range} of ${count(page.total, "image")}` : "No image matches.";
  $("earlier").disabled = offset === 0;
  $("later").disabled = offset + PAGE >= page.total;
}

function turnTo(start) {
  offset = start;
  return load();
}

export function showGallery() {
  $("search").focus();
  return load();
}

$("search").oninput = () => {
  clearTimeout(pause);
  pause = setTimeout(turnTo, 150, 0);
};
$("status").onchange = () => turnTo(0);
$("earlier").onclick = () => turnTo(Math.max(0, offset - PAGE));
$("later").onclick = () => turnTo(offset + PAGE);
$("export").onclick = async () => {
  await api("POST", "export", { format: $("format").value, reviewed: $("reviewed").checked });
  notify("Exporting into the folder…");
  emit("changed");
};
on("state", ({ now, before }) => {
  if (!$("gallery").hidden && JSON.stringify(now) !== JSON.stringify(before)) load();
});
