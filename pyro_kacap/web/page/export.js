// Exporting into the folder, and asking before a file that it left alone is replaced or removed.

import { $, api, button, count, element, emit, fill, notify, on, remember } from "./common.js";
import { shownImages } from "./gallery.js";
import { record } from "./record.js";

export async function start(path, body, notice) {
  await api("POST", path, body);
  notify(notice);
  emit("changed");
}

function question({ kind, count: files, names }, asked) {
  const listed = names.join(", ") + (files > names.length ? ` and ${files - names.length} more` : "");
  const again = (text, choice) => button(text, () => start("export", { ...asked, [choice]: true }, ""));
  const [text, ...choices] = {
    table: [
      `What should become of ${listed}?`,
      button("Learn from the edits", () => start("learn", { edits: asked.format }, `Learning from the edits in ${listed}.`)),
      again("Replace it", "replace"),
    ],
    outdated: [`Write your captions over the old text in ${listed}?`, again(`Replace ${count(files, "file")}`, "replace")],
    stale: [`kacap wrote these, and none holds a caption of yours: ${listed}.`, again(`Remove ${count(files, "file")}`, "remove_stale")],
  }[kind];
  return element("div", { className: "actions" }, element("span", {}, text), ...choices);
}

for (const id of ["format", "scope", "reviewed"]) remember($(id));

$("export").onclick = () => {
  const shown = $("scope").value === "shown" ? shownImages() : {};
  const unsaved = new Set([...record.edits.map((edit) => edit.id), ...Object.keys(record.sheets).filter((id) => record.sheets[id].touched)]);
  const notice = unsaved.size ? `The export lacks what you typed and did not save, on ${count(unsaved.size, "image")}.` : "";
  return start("export", { format: $("format").value, reviewed: $("reviewed").checked, ...shown }, notice);
};

on("state", ({ now: { task } }) => {
  fill($("questions"), [task?.questions ?? [], task?.export], ([questions, asked]) => questions.map((each) => question(each, asked)));
});
