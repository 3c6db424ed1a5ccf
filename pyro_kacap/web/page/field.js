// Choosing the field that the page teaches, saying how its captions are to be written, and renaming one.

import { $, api, element, emit, fill, memory, notify, on, server } from "./common.js";

async function send(method, path, body, notice) {
  try {
    const { field } = await api(method, path, body);
    memory.set("field", { name: field });
    server.state.field = field; // the next answer must not wait for the next poll
    $("field").close();
    notify(notice(field));
    emit("changed");
  } catch (error) {
    $("field-problem").textContent = error.message;
  }
}

const chosen = (name) => (name ? `What you accept from now on goes to the field “${name}”.` : "Each image decides its field.");
const choose = (name) => send("PUT", "field", { name }, chosen);

$("to-field").onclick = () => {
  $("field-name").value = server.state?.field ?? "";
  $("instruction").value = server.state?.wording.instruction ?? "";
  $("max-chars").value = server.state?.wording.max_chars ?? "";
  $("field-problem").textContent = $("new-name").value = "";
  $("field").showModal();
};
$("choose-field").onsubmit = (event) => {
  event.preventDefault();
  choose($("field-name").value.trim() || null);
};
$("set-wording").onsubmit = (event) => {
  event.preventDefault();
  const wording = { instruction: $("instruction").value, max_chars: $("max-chars").valueAsNumber || null };
  send("PUT", "wording", wording, (name) => (name ? `Kept with the field “${name}”.` : "Captions follow this until kacap stops."));
};
$("rename-field").onsubmit = (event) => {
  event.preventDefault();
  const names = { old: $("old-name").value, new: $("new-name").value };
  send("POST", "field/rename", names, () => `The field “${names.old}” is now called “${names.new.trim()}”.`);
};

on("state", ({ now, before }) => {
  $("to-field").firstChild.textContent = `Field: ${now.field ?? "by image"}`;
  $("keep-wording").textContent = now.field ? `Keep with “${now.field}”` : "Use for now";
  $("rename-field").hidden = !now.fields.length;
  for (const id of ["field-names", "old-name"]) fill($(id), now.fields, (names) => names.map((name) => element("option", {}, name)));
  // A server that was started again has forgotten the choice. One that was given a field keeps that.
  if (before && before.run !== now.run && !now.field && memory.get("field", {}).name) choose(memory.get("field").name);
});
