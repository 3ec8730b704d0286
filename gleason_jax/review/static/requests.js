// Requests to the server, in the name of the reader whom this page shows.
export const byId = (id) => document.getElementById(id);
export const session = Object.assign(new EventTarget(), { user: null });

export class Refusal extends Error {
  /** The status is 0 if the server did not answer. */
  constructor(status, answer) {
    super(answer.detail);
    Object.assign(this, { status, answer });
  }
}

/** With the reader's name, the server refuses the request if the browser's cookie has become another's. */
export async function request(method, path, body, user = session.user) {
  const headers = { ...(body && { "Content-Type": "application/json" }), ...(user && { "Page-User": encodeURIComponent(user) }) };
  let response, text;
  try {
    response = await fetch(`/api/${path}`, { method, headers, body: body && JSON.stringify(body) });
    text = await response.text();
  } catch {
    throw new Refusal(0, { detail: "The server does not answer." });
  }
  const answer = response.headers.get("Content-Type") === "application/json" && text ? JSON.parse(text) : {};
  if (response.ok) return answer;
  if (response.status === 401 && user) session.dispatchEvent(new Event("ended"));
  throw new Refusal(response.status, { detail: `The server failed with status ${response.status}.`, ...answer });
}

export function showText(id, text) {
  Object.assign(byId(id), { textContent: text, hidden: !text });
}

export const isTyping = (event) => Boolean(event.target.closest?.("textarea, select, dialog, input:not([type=checkbox], [type=range])"));
export const hasModifier = (event) => event.ctrlKey || event.metaKey || event.altKey;
export const fileName = (slide) => slide.split(/[\\/]/).pop();
