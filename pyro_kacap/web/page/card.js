// One image in the gallery, where its caption can be corrected and accepted.

import { element, isComposing, notify, setValue } from "./common.js";
import { keywordText } from "./keywords.js";
import { doubtsIn, legend, marked } from "./marks.js";
import { withMended } from "./mending.js";
import { thumbnail } from "./pictures.js";
import { blankSheet, changed, hasFailed, lastEdit, record, take } from "./record.js";
import { save } from "./saving.js";

const LABELS = {
  taught: "✓ taught", keywords: "keywords only", automatic: "automatic", doubtful: "? doubtful", file: "from a file",
  waiting: "not captioned yet", unreadable: "✗ unreadable",
};

function sheetOf(image) {
  const kept = record.sheets[image.id];
  return kept?.touched ? kept : blankSheet(image);
}

// A stored caption that was taken back is not the model's.
const captionOf = (image) => sheetOf(image).held?.text ?? ((!image.feedback?.caption && image.caption) || "");

// It has a caption that can be accepted.
export const isOpen = (image) => !image.problem && !["", sheetOf(image).base.caption].includes(captionOf(image).trim());

// Only the caption is on the card, so the keywords stay as they are stored, but for a word that was mended.
export function accept(images) {
  const changes = images.filter(isOpen).map((image) => {
    const sheet = sheetOf(image);
    const now = { keywords: withMended(sheet.base.keywords, sheet.mended), caption: captionOf(image).trim() };
    return { sheet, now, accepted: !sheet.held || sheet.held.origin === "chosen" };
  });
  for (const { id } of images) delete record.selected[id];
  if (changes.length) save(changes);
  else notify("Nothing was saved: there is no new caption to accept.");
}

export function select(image, wanted) {
  if (wanted && isOpen(image)) record.selected[image.id] = image;
  else delete record.selected[image.id];
}

export class Card {
  constructor(image) {
    const { id } = (this.image = image);
    this.picture = thumbnail(id, "");
    this.open = element("button", { className: "open", title: "Open it to teach" }, this.picture);
    this.open.onclick = () => (take(this.image), (location.hash = `teach/${id}`));
    this.box = element("input", { type: "checkbox", onchange: () => (select(this.image, this.box.checked), changed()) });
    this.name = element("span");
    this.status = element("strong");
    this.marks = element("div", { className: "marks", ariaHidden: true });
    this.text = element("textarea", { rows: 1, oninput: () => this.write(this.text.value) });
    this.text.setAttribute("aria-describedby", `notes-${id}`);
    this.text.onkeydown = (event) => {
      if (event.key !== "Enter" || isComposing(event)) return;
      event.preventDefault();
      if (!event.repeat) accept([this.image]);
    };
    this.editor = element("div", { className: "editor" }, this.marks, this.text);
    this.button = element("button", { onclick: () => accept([this.image]) }, "Accept");
    this.notes = element("span", { id: `notes-${id}`, className: "quiet" });
    const label = element("label", { className: "quiet" }, this.box, " ", this.name);
    this.node = element("div", { id: `card-${id}`, className: "card" }, this.open, label, this.status, this.editor, this.notes, this.button);
  }

  get caption() {
    return captionOf(this.image);
  }

  get doubts() {
    return doubtsIn(this.caption, { text: this.image.caption, marked: this.image.marked });
  }

  get target() {
    const apply = (text, words) => (this.write(text, [words]), this.text.focus());
    return { id: this.image.id, box: this.text, doubts: this.doubts, apply };
  }

  write(text, mended = []) {
    const sheet = sheetOf(this.image);
    record.sheets[this.image.id] = { ...sheet, held: { text, origin: "person" }, mended: [...(sheet.mended ?? []), ...mended], touched: true };
    changed();
  }

  render() {
    const { id, name, copies, status, confidence, checked, beside, problem, note, feedback } = this.image;
    const [edit, caption, doubts] = [lastEdit(id), this.caption, this.doubts];
    const unsaved = edit ? (hasFailed(edit) || edit.state === "unsent" ? "not saved" : "saving…") : sheetOf(this.image).touched && "typed, not saved";
    const unfamiliar = status === "doubtful" && confidence >= 0.5; // on such an image the confidence says little
    const sure = confidence === null ? "" : unfamiliar ? " · unfamiliar image" : ` · ${Math.round(100 * confidence)}% sure`;
    const doubted = checked !== null && checked < 0.5 ? " · the model doubts it" : "";
    Object.assign(this.status, { className: unsaved ? "doubtful" : status, textContent: unsaved || LABELS[status] + sure + doubted });
    [this.name.textContent, this.picture.alt, this.text.ariaLabel] = [name, `Open ${name}`, `The caption of ${name}`];
    setValue(this.text, caption);
    this.marks.replaceChildren(...marked(caption, doubts), " ");
    this.notes.textContent = [
      problem,
      legend(caption, doubts),
      copies.length && `one image with its ${copies.length > 1 ? "copies" : "copy"}: ${copies.join(", ")}`,
      feedback?.keywords.length && `keywords: ${keywordText(feedback.keywords)}`,
      beside && beside !== caption && `in a file: ${beside}`,
      note,
    ].filter(Boolean).join("\n");
    this.editor.hidden = this.open.hidden = Boolean(problem);
    this.box.disabled = this.button.disabled = !isOpen(this.image);
    if (id in record.selected) select(this.image, true);
    this.box.checked = id in record.selected;
  }
}
