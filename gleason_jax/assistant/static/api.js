// Requests to the server's JSON interface.
export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

// Gives a CSV answer as a Blob. With `user`, the server refuses the request if the browser's cookie is another's.
export async function request(method, path, body, user) {
  const isFile = body instanceof Blob;
  const headers = {
    ...(body && { "Content-Type": isFile ? "application/octet-stream" : "application/json" }),
    ...(user && { "Page-User": encodeURIComponent(user) }),
  };
  const response = await fetch(`/api/${path}`, { method, headers, body: isFile ? body : body && JSON.stringify(body) }).catch(() => {
    throw new Error("The server does not answer. What you entered is still here; try again.");
  });
  if (!response.ok) throw new Refusal(response.status, (await response.json().catch(() => ({}))).detail ?? `The server failed, with status ${response.status}.`);
  if (response.status === 204) return null;
  return path.endsWith(".csv") ? response.blob() : response.json();
}
