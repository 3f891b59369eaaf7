// Talking to the centre.

const PATIENCE_MS = 8000;

// Throws an Error whose message can be shown, if the centre refuses or does not answer in time.
export async function request(path, { method = "GET", body, patience = PATIENCE_MS } = {}) {
  const timeout = new AbortController();
  setTimeout(() => timeout.abort(), patience);
  // The page's own address may hold a password, which fetch() refuses.
  const response = await fetch(new URL(path, location.origin), {
    method,
    headers: body ? { "Content-Type": "application/json" } : {},
    body: body && JSON.stringify(body),
    signal: timeout.signal,
  }).catch(() => {
    throw new Error("There is no answer from the program that serves this page.");
  });
  if (response.ok) return response;
  const { detail } = await response.json().catch(() => ({}));
  throw new Error(typeof detail === "string" ? detail : `The answer was "${response.status} ${response.statusText}".`);
}

export const json = async (path, options) => (await request(path, options)).json();

export async function html(path, options) {
  return new DOMParser().parseFromString(await (await request(path, options)).text(), "text/html");
}

// A review waits while the centre stores a large batch of records.
export const save = (path, method, body) => json(path, { method, body, patience: 70000 });

// The name that the user gave on the review page, if any.
export const reviewer = () => localStorage.getItem("reviewer") || undefined;
