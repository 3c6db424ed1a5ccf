// The server, the notice line, and building elements. Text always goes in as text, never as markup.

export const $ = (id) => document.getElementById(id);

// On a Mac, Option types letters such as ü and ß.
export const MODIFIER = /Mac|iPad/.test(navigator.platform) ? "Ctrl" : "Alt";

export function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

// The kind is "error", or "passing" for a line that may be cut short.
export function notify(text, kind = "") {
  Object.assign($("notice"), { textContent: text, className: kind });
}

export const OFFLINE = "The server does not answer. Start `kacap serve` again; what you accepted is safe.";

export async function api(method, path, body) {
  const options = { method, headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(`api/${path}`, options).catch(() => Promise.reject(new Error(OFFLINE)));
  if (response.ok) return response.json();
  const { detail } = await response.json().catch(() => ({ detail: `The server failed (${response.status}).` }));
  throw Object.assign(new Error(detail), { status: response.status });
}

export const pixels = (id, size = 4096) => `api/images/${id}/pixels?size=${size}`;

export const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

// Per tab, and kept over a reload.
export const memory = {
  get: (key, fallback) => JSON.parse(sessionStorage.getItem(key)) ?? fallback,
  set: (key, value) => sessionStorage.setItem(key, JSON.stringify(value)),
};

export const events = new EventTarget();
export const emit = (name, detail) => events.dispatchEvent(new CustomEvent(name, { detail }));
export const on = (name, listener) => events.addEventListener(name, (event) => listener(event.detail));
