// Asking the model for the open image's caption. A request that is out of date is cancelled, on the server too.

import { api, emit } from "./common.js";

const PAUSE = 350; // ms without typing, after which new words are looked up, and doubts and warnings are shown

// `draft` is the latest answer, with the keywords that it was `asked` for. A `quick` one is not checked yet.
// `checked` has the marks of a caption that is not the model's. `settled` has the next draft's first words.
export const model = { draft: null, settled: "", checked: null, suggestions: [], problem: null };
let [wanted, request, suggesting, checking] = [null, null, null, null];

// Call it whenever something may have changed. Another `epoch` asks again for the same.
export function follow(id, keywords, epoch) {
  const last = wanted;
  if (last?.id === id && last.keywords === keywords && last.epoch === epoch) return;
  wanted = { id, keywords, epoch };
  request?.abort();
  if (last?.id !== id || last.epoch !== epoch) {
    suggesting?.abort();
    checking?.request.abort();
    suggesting = checking = model.checked = null;
  }
  if (last?.id !== id) Object.assign(model, { draft: null, suggestions: [] });
  Object.assign(model, { problem: null, settled: "" });
  if (id) ask(wanted, (request = new AbortController()).signal, last?.id === id ? PAUSE : 0);
}

export function retry() {
  const unreached = model.problem && [undefined, 401, 404, 503].includes(model.problem.status);
  if (unreached) ask(wanted, (request = new AbortController()).signal, 0);
}

export async function check(text) {
  if (!wanted?.id || checking?.text === text || !model.draft) return;
  checking?.request.abort();
  const { request: { signal } } = (checking = { text, request: new AbortController() });
  const found = await api("POST", `images/${wanted.id}/check`, { caption: text }, signal).catch(() => null);
  if (signal.aborted || !found) return;
  model.checked = { text, ...found };
  emit("drafted");
}

async function ask({ id, keywords }, signal, wait) {
  const pause = new Promise((resume) => setTimeout(resume, wait));
  const hear = ({ settled }) => signal.aborted || ((model.settled = settled), emit("drafted"));
  try {
    for (const quick of [true, false]) {
      const answer = await api("POST", `images/${id}/caption`, { keywords, quick, stream: quick }, signal, hear);
      if (signal.aborted) return;
      Object.assign(model, { draft: { ...answer, asked: keywords, quick }, settled: "", problem: null });
      emit("drafted");
      if (!suggesting) suggest(id, (suggesting = new AbortController()).signal);
      await pause;
    }
  } catch (error) {
    if (signal.aborted) return;
    Object.assign(model, { problem: error, settled: "" });
    emit("drafted");
  }
}

async function suggest(id, signal) {
  const words = await api("GET", `images/${id}/suggestions`, undefined, signal).catch(() => null);
  if (signal.aborted) return;
  if (words) model.suggestions = words;
  else suggesting = null;
  emit("drafted");
}
