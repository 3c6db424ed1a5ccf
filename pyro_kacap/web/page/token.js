// The server's token. Unlike a cookie, this storage belongs to one port. Its tabs share it, so after a restart the
// tab that opens the new address lets the older ones go on.

export const keepToken = (token) => localStorage.setItem("token", token);
export const authorization = () => ({ Authorization: `Bearer ${localStorage.getItem("token")}` });

// In a printed address, with or without what stood around it; or alone.
export const tokenIn = (text) => /(?:token=|^)([\w-]{16,200})(?![\w.:-])/.exec(text.trim())?.[1];

const given = new URLSearchParams(location.search).get("token");
if (given) {
  keepToken(given);
  history.replaceState(null, "", location.pathname + location.hash);
}
