// The large image: the wheel or a double click zooms, and dragging moves it.

import { $, element } from "./common.js";
import { loadInto } from "./pictures.js";

const MOST = 16;
const viewport = $("viewport");
let [scale, x, y] = [1, 0, 0];
let shown = { since: Infinity };

function place() {
  x = Math.min(0, Math.max(viewport.clientWidth * (1 - scale), x));
  y = Math.min(0, Math.max(viewport.clientHeight * (1 - scale), y));
  $("picture").style.transform = `translate(${x}px, ${y}px) scale(${scale})`;
  viewport.classList.toggle("zoomed", scale > 1);
}

function zoom(wanted, pointer) {
  const box = viewport.getBoundingClientRect();
  const [px, py] = pointer ? [pointer.clientX - box.left, pointer.clientY - box.top] : [box.width / 2, box.height / 2];
  const next = Math.min(MOST, Math.max(1, wanted));
  [x, y, scale] = [px - ((px - x) * next) / scale, py - ((py - y) * next) / scale, next];
  place();
}

const step = (pointer) => zoom(scale >= 4 ? 1 : scale * 2, pointer);

// Each image gets an element of its own, or the last one would stay on screen until the new one had loaded.
export function showPicture(image) {
  const name = image ? image.name + (image.copies.length ? ` (and its ${image.copies.length > 1 ? "copies" : "copy"} ${image.copies.join(", ")})` : "") : "";
  if ($("name").textContent !== name) $("name").textContent = $("name").title = name;
  if (shown.id === image?.id && !shown.failed) return;
  const now = (shown = { id: image?.id, since: Infinity });
  const picture = element("img", { id: "picture", draggable: false, alt: image ? `The image ${image.name}` : "" });
  picture.onload = () => (now.since = performance.now());
  picture.onerror = () => setTimeout(() => (now.failed = true), 1000); // and so it is tried again
  if (image) loadInto(picture, image.id);
  $("picture").replaceWith(picture);
  zoom(1);
}

// When it came on screen; Infinity until then.
export const pictureSince = () => shown.since;

addEventListener("resize", place);
$("zoom").onclick = () => step();
viewport.ondblclick = step;
viewport.onwheel = (event) => {
  event.preventDefault();
  zoom(scale * (event.deltaY < 0 ? 1.2 : 1 / 1.2), event);
};
viewport.onmousedown = (event) => event.preventDefault(); // the keyword box keeps the focus
viewport.onpointermove = (event) => {
  if (!event.buttons) return;
  [x, y] = [x + event.movementX, y + event.movementY];
  place();
};
