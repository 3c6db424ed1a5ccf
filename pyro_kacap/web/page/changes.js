// What the current version learned, and the list of all versions. A button acts on the one that it names, or is refused.

import { $, api, button, confirmFirst, count, element, emit, fill, memory, notify, on, server } from "./common.js";
import { thumbnail } from "./pictures.js";

const WORDS_SHOWN = 25;
let [shown, request] = [null, null];

function plainFacts({ report, check, version, versions }) {
  if (!report) return [`Version ${version}: ${versions.find((each) => each.number === version).description}.`];
  const more = report.new_words.length - WORDS_SHOWN;
  const lessons = [
    report.captioned && count(report.captioned, "caption"),
    report.keywords_only && `${count(report.keywords_only, "image")} with keywords alone`,
    report.sentences && `${count(report.sentences, "sentence")} without images`,
  ];
  const fields = report.fields?.length ? `, for ${report.fields.map((name) => `the field “${name}”`).join(" and ")}` : "";
  return [
    `It learned from ${lessons.filter(Boolean).join(" and ")}${fields}.`,
    check,
    ...(report.advice ?? []),
    report.new_words.length && `Words that were new to it: ${report.new_words.slice(0, WORDS_SHOWN).join(", ")}${more > 0 ? ` and ${more} more` : ""}.`,
  ].filter(Boolean);
}

function showTechnical({ report, woken, elbo }) {
  $("technical").hidden = !report;
  if (!report) return;
  const gained = (kind) => Object.keys(woken).filter((bank) => bank.endsWith(kind)).map((bank) => woken[bank]);
  const signed = (numbers) => numbers.map((n) => (n < 0 ? n : `+${n}`)).join(", ") || "none";
  $("units").textContent = `Active units: ${report.units_before} → ${report.units_after}. Woken in each layer: ` +
    `feed-forward ${signed(gained("units"))}; pseudo-tokens ${signed(gained("tokens"))}.`;
  const [low, high] = [Math.min(...elbo), Math.max(...elbo)];
  const points = elbo.map((value, step) => `${(100 * step) / (elbo.length - 1 || 1)},${(100 * (high - value)) / (high - low || 1)}`);
  $("elbo-line").setAttribute("points", points.join(" "));
  $("elbo").hidden = !elbo.length;
  $("elbo-text").textContent = `The tempered ELBO for one example over ${count(elbo.length, "step")}, between ${low.toFixed(1)} and ${high.toFixed(1)} nats.`;
}

function card({ id, name, before, after }) {
  return element(
    "button",
    { className: "card", onclick: () => (location.hash = `teach/${id}`) },
    thumbnail(id, name),
    element("span", { className: "quiet before" }, element("strong", {}, "Before: "), before),
    element("span", { className: "after" }, element("strong", {}, "After: "), after === before ? "the same" : after),
  );
}

function listed({ number, description, created, pruned }, current) {
  const date = created ? ` (${new Date(created).toLocaleString("en", { dateStyle: "medium", timeStyle: "short" })})` : "";
  const use = number === current ? element("strong", {}, " ✓ in use") : pruned ? " Its weights were removed." : button(`Use version ${number}`, () => ask(number));
  return element("li", {}, element("strong", {}, `Version ${number}: `), description, element("span", { className: "quiet" }, date), use);
}

function render(changes, waiting) {
  const { version, woken, examples, previous, versions, fell, check } = (shown = changes);
  const compared = Object.keys(woken).length > 0;
  $("changes-title").textContent = compared ? `What version ${version} changed` : `Version ${version} is current. Teach some images and press Learn to see what changes.`;
  $("report").replaceChildren(...plainFacts(changes).map((text) => element("li", { className: fell && text === check ? "box warning" : "" }, text)));
  showTechnical(changes);
  $("examples-title").textContent = compared && waiting ? "Captioning some images with both versions…" : examples.length ? "On images that you have not taught" : "";
  $("examples").replaceChildren(...examples.map(card));
  $("rollback").hidden = !compared;
  $("rollback").firstChild.textContent = `Roll back to version ${previous}`;
  const left = memory.get("left version", null);
  $("forward").hidden = !versions.some((each) => each.number === left && left !== version && left !== previous && !each.pruned);
  $("forward").firstChild.textContent = `Return to version ${left}`;
  fill($("versions"), [versions, version], () => versions.map((each) => listed(each, version)));
}

export async function showChanges() {
  request?.abort();
  const { signal } = (request = new AbortController());
  if (server.state?.task?.kind === "learn" && server.state.task.state === "done") emit("dismissed");
  for (const examples of [false, true]) {
    try {
      render(await api("GET", `changes?examples=${examples}`, undefined, signal), !examples);
    } catch (error) {
      if (signal.aborted) return;
      if (!examples) throw error;
      // They come late, so in the notice this would wipe the answer to whatever was done meanwhile.
      $("examples-title").textContent = `The two versions' captions cannot be compared. ${error.message}`;
    }
  }
}

async function goTo(version, to) {
  const state = await api("POST", "rollback", { version, to });
  memory.set("left version", version);
  notify(`Version ${state.version} is current again. No feedback is lost: ${state.pending} to learn. You can return to version ${version}.`);
  emit("dismissed");
  emit("changed");
  await showChanges();
}

function ask(to) {
  const { version } = shown;
  const question = `Stop using version ${version}, and use version ${to}? Your feedback stays, and you can return.`;
  confirmFirst(question, `Use version ${to}`, () => goTo(version, to));
}

$("rollback").onclick = () => ask(shown.previous);
$("forward").onclick = () => goTo(shown.version, memory.get("left version"));
on("record", () => $("changes").hidden && request?.abort());
on("moved", () => $("changes").hidden || server.state.version === shown?.version || showChanges());
