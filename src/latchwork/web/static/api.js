// The JSON API, and the token that opens it.

// Not a cookie, which the browser would hand to every other port of this host.
const TOKEN = `latchwork:${location.pathname}`;

export const hasToken = () => sessionStorage.getItem(TOKEN) !== null;
export const keepToken = (token) => sessionStorage.setItem(TOKEN, token.trim().replace(/[^ -~]/g, "?"));
export const dropToken = () => sessionStorage.removeItem(TOKEN);

export class ApiError extends Error {
  constructor(message, response) {
    super(message.charAt(0).toUpperCase() + message.slice(1));
    this.status = response?.status ?? 0;
    this.wantsToken = response?.headers.get("WWW-Authenticate") === 'Bearer realm="latchwork"';
  }
}

async function request(path, options) {
  const headers = { "Content-Type": "application/json" };
  if (hasToken()) headers.Authorization = `Bearer ${sessionStorage.getItem(TOKEN)}`;
  const response = await fetch(`api/${path}`, { ...options, headers }).catch(() => {
    throw new ApiError("no answer from the dashboard's own process");
  });
  const answer = await response.json().catch(() => null);
  if (response.ok && answer) return answer;
  throw new ApiError(String(answer?.error ?? `unexpected answer, with status ${response.status}`), response);
}

export const query = (values) => new URLSearchParams(Object.entries(values).filter(([, value]) => value));

export const get = (path, values = {}) => request(`${path}?${query(values)}`, { signal: AbortSignal.timeout(60_000) });

/** `values` may be JSON already. */
export const post = (path, values) =>
  request(path, { method: "POST", body: typeof values === "string" ? values : JSON.stringify(values) });

/** For `catch`: what is not there becomes null. */
export function ifMissing(error) {
  if (error.status !== 404) throw error;
  return null;
}
