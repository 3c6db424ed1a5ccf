// Choosing the field that the page teaches, saying how its captions are to be written, and renaming one.

import { $, api, confirmFirst, element, emit, fill, notify, on, server } from "./common.js";

async function send(method, path, body, notice) {
  try {
    const { field, renames } = await api(method, path, body);
    Object.assign(server.state, { field, renames }); // the next answer must not wait for the next poll
    $("field").close();
    notify(notice(field));
    emit("changed");
  } catch (error) {
    $("field-problem").textContent = error.message;
  }
}

const chosen = (name) => (name ? `What you accept from now on goes to the field “${name}”.` : "Each image decides its field.");

$("to-field").onclick = () => {
  $("field-name").value = server.state?.field ?? "";
  $("instruction").value = server.state?.wording.instruction ?? "";
  $("max-chars").value = server.state?.wording.max_chars ?? "";
  $("field-problem").textContent = $("new-name").value = "";
  $("field").showModal();
};
$("choose-field").onsubmit = (event) => {
  event.preventDefault();
  send("PUT", "field", { name: $("field-name").value.trim() || null }, chosen);
};
$("set-wording").onsubmit = (event) => {
  event.preventDefault();
  const wording = { instruction: $("instruction").value, max_chars: $("max-chars").valueAsNumber || null };
  send("PUT", "wording", wording, (name) => (name ? `Kept with the field “${name}”.` : "Captions follow this until kacap stops."));
};
$("rename-field").onsubmit = (event) => {
  event.preventDefault();
  const names = { old: $("old-name").value, new: $("new-name").value.trim().replace(/\s+/g, " ").normalize() };
  const { fields, unlearned } = server.state;
  const merges = names.old !== names.new && fields.includes(names.new) && Object.values(names).some((name) => unlearned.includes(name));
  if (!merges) return send("POST", "field/rename", names, () => `The field “${names.old}” is now called “${names.new}”.`);
  const question = `There is a field “${names.new}” already. Make “${names.old}” a part of it? The two cannot be parted again.`;
  confirmFirst(question, "Make them one", () => send("POST", "field/rename", { ...names, merge: true }, () => `“${names.old}” is now a part of “${names.new}”.`));
};

on("state", ({ now }) => {
  $("to-field").firstChild.textContent = `Field: ${now.field ?? "by image"}`;
  $("keep-wording").textContent = now.field ? `Keep with “${now.field}”` : "Use for now";
  $("rename-field").hidden = !now.fields.length;
  for (const id of ["field-names", "old-name"]) fill($(id), now.fields, (names) => names.map((name) => element("option", {}, name)));
});
