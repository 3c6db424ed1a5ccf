// Loading the folder's images. An <img> cannot send the token, so they are fetched for it.

import { element } from "./common.js";
import { authorization } from "./token.js";

const THUMBNAIL = 320;

// Null if it did not come. The browser's cache keeps it for a minute.
export function fetchPixels(id, size = 4096) {
  const asked = fetch(`api/images/${id}/pixels?size=${size}`, { headers: authorization(), priority: "low" });
  return asked.then((response) => (response.ok ? response.blob() : null)).catch(() => null);
}

export async function loadInto(picture, id, size) {
  const pixels = await fetchPixels(id, size);
  if (!pixels) return picture.dispatchEvent(new Event("error"));
  picture.src = URL.createObjectURL(pixels);
  for (const name of ["load", "error"]) picture.addEventListener(name, () => URL.revokeObjectURL(picture.src));
}

// It is fetched when it comes near the screen.
export function thumbnail(id, alt) {
  const picture = element("img", { alt });
  const watcher = new IntersectionObserver((entries) => {
    if (!entries.some((entry) => entry.isIntersecting)) return;
    watcher.disconnect();
    loadInto(picture, id, THUMBNAIL);
  }, { rootMargin: "600px" });
  watcher.observe(picture);
  return picture;
}
