// Keywords as one text, by the rules of `parse_keywords` and `join_keywords`: "Rivera, Ana" in quotes is one keyword.

const SEPARATOR = /[;\n，；、]|(?<!\d),|,(?!\d)/;
const ITEM = new RegExp(`(?: *"((?:[^"\\n]|"")*)" *|(.*?))(?:${SEPARATOR.source}|$)`, "gy");

const needsQuotes = (keyword) => SEPARATOR.test(keyword) || (keyword.startsWith('"') && !/^"[^"]+"(?!")/.test(keyword));
const quoted = (keyword) => (needsQuotes(keyword) ? `"${keyword.replaceAll('"', '""')}"` : keyword);

function unquoted([, inQuotes, plain]) {
  if (inQuotes === undefined) return plain.trim();
  const inner = inQuotes.replaceAll('""', '"');
  return needsQuotes(inner) ? inner.trim() : `"${inQuotes}"`;
}

export const keywordText = (keywords) => (Array.isArray(keywords) ? keywords.map(quoted).join(", ") : keywords);
export const keywordList = (text) => [...text.matchAll(ITEM)].map(unquoted).filter(Boolean);

// The keyword at the end of the text, whose quotes may not be closed yet, and the text before it.
export function lastKeyword(text) {
  const items = [...text.matchAll(ITEM)];
  const open = items.find((item) => /^ *"[^"]*$/.test(text.slice(item.index)));
  if (open) return { before: text.slice(0, open.index), keyword: text.slice(open.index).trim().slice(1) };
  const last = SEPARATOR.test(text.slice(-1)) ? items.at(-1) : (items.at(-2) ?? items[0]);
  return { before: text.slice(0, last.index), keyword: unquoted(last) };
}
