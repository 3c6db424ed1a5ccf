// Find and replace across captions. Exactly what the preview shows, and has ticked, is stored.

import { $, api, count, element } from "./common.js";
import { thumbnail } from "./pictures.js";
import { blankSheet, lastEdit, record } from "./record.js";
import { save } from "./saving.js";

let [rows, asked, pause] = [[], 0, 0];

const ticked = () => rows.filter((row) => row.box.checked);

function show(next, summary) {
  rows = next;
  $("replacements").replaceChildren(...rows.map((row) => row.node));
  $("replace-summary").textContent = summary;
  showCount();
}

function showCount() {
  $("replace-apply").disabled = !ticked().length;
  $("replace-apply").textContent = `Replace in ${count(ticked().length, "caption")}`;
}

function row({ image, caption }) {
  const box = element("input", { type: "checkbox", checked: true, onchange: showCount });
  const whose = image.feedback?.caption === image.caption ? "" : " (not yours yet)";
  const texts = [element("span", { className: "quiet" }, image.name + whose), element("del", {}, image.caption), element("ins", {}, caption)];
  const picture = thumbnail(image.id, "");
  return { image, caption, box, node: element("label", { className: "replacement" }, box, picture, element("span", {}, ...texts)) };
}

async function preview(number) {
  if (!$("find").value.trim()) return;
  const query = new URLSearchParams({
    find: $("find").value,
    replace: $("replace-with").value,
    whole_words: $("whole-words").checked,
    match_case: $("match-case").checked,
    mine: !$("not-only-mine").checked,
  });
  const found = await api("GET", `replacements?${query}`).catch((error) => error);
  if (number !== asked) return;
  if (found instanceof Error) return show([], found.message);
  const free = found.first.filter(({ image }) => !lastEdit(image.id) && !record.sheets[image.id]?.touched);
  const notes = [
    found.total ? `${count(found.total, "caption")} would change.` : "No caption would change.",
    found.total > found.first.length && `These are the first ${found.first.length}; replace them, and look again.`,
    free.length < found.first.length && `Left out ${found.first.length - free.length} with typing that is not saved.`,
  ];
  show(free.map(row), notes.filter(Boolean).join(" "));
}

function askAgain() {
  show([], "");
  clearTimeout(pause);
  pause = setTimeout(preview, 200, ++asked);
}

$("to-replace").onclick = () => {
  $("replace").showModal();
  askAgain();
};
$("replace-options").oninput = askAgain;
$("replace-apply").onclick = () => {
  const sheets = ticked().map(({ image, caption }) => [blankSheet(image), caption]);
  $("replace").close();
  show([], "");
  save(sheets.map(([sheet, caption]) => ({ sheet, now: { keywords: sheet.base.keywords, caption } })), "", { field: null });
};
