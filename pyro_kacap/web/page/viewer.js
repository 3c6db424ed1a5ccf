// The large image: the wheel or a double click zooms, and dragging moves it.

import { $, pixels } from "./common.js";

const MOST = 16;
const viewport = $("viewport");
let [scale, x, y] = [1, 0, 0];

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

export function showPicture({ id, name }) {
  Object.assign($("picture"), { src: pixels(id), alt: `The image ${name}` });
  $("name").textContent = name;
  zoom(1);
}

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
