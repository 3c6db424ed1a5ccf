// What the current version learned, and the way back.

import { $, api, count, element, emit, notify, on, pixels } from "./common.js";

const WORDS_SHOWN = 25;
let version = null;

function facts({ report, check, woken }) {
  if (!report) return [];
  const gained = (kind) => Object.keys(woken).filter((bank) => bank.endsWith(kind)).map((bank) => woken[bank]);
  const signed = (numbers) => numbers.map((n) => (n < 0 ? n : `+${n}`)).join(", ") || "none";
  const more = report.new_words.length - WORDS_SHOWN;
  return [
    `Learned from ${count(report.captioned, "caption")} and ${count(report.keywords_only, "image")} with keywords alone.`,
    `New words: ${report.new_words.slice(0, WORDS_SHOWN).join(", ") || "none"}${more > 0 ? ` and ${more} more` : ""}.`,
    `Active units: ${report.units_before} → ${report.units_after}. Woken in each layer: ` +
      `feed-forward ${signed(gained("units"))}; pseudo-tokens ${signed(gained("tokens"))}.`,
    report.sentences && `Learned the style of ${count(report.sentences, "sentence")} without images.`,
    report.fields?.length && `Fields: ${report.fields.join(", ")}.`,
    check,
  ].filter(Boolean);
}

function card({ id, name, before, after }) {
  return element(
    "button",
    { className: "card", onclick: () => (location.hash = `teach/${id}`) },
    element("img", { alt: name, src: pixels(id, 320) }),
    element("span", { className: "quiet before" }, element("strong", {}, "Before: "), before),
    element("span", { className: "after" }, element("strong", {}, "After: "), after),
  );
}

export async function showChanges() {
  $("changes-title").textContent = "Comparing the versions…";
  const changes = await api("GET", "changes");
  version = changes.version;
  const compared = Object.keys(changes.woken).length > 0 || changes.examples.length > 0;
  $("changes-title").textContent = compared
    ? `What version ${version} changed, on images that you have not taught`
    : `Version ${version} is current. Teach some images and press Learn to see what changes.`;
  const className = (text) => (changes.fell && text === changes.check ? "box warning" : "");
  $("report").replaceChildren(...facts(changes).map((text) => element("li", { className: className(text) }, text)));
  $("examples").replaceChildren(...changes.examples.map(card));
  $("rollback").hidden = !compared;
}

$("rollback").onclick = async () => {
  const state = await api("POST", "rollback", { version });
  notify(`Version ${state.version} is current again. No feedback is lost: ${state.pending} to learn.`);
  emit("changed");
};
on("state", ({ now, before }) => {
  if (!$("changes").hidden && before && now.version !== before.version) showChanges();
});
