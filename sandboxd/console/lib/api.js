// The REST API. The session is the cookie together with the key that is kept here.

const KEY = "sandboxd.session";

export class Problem extends Error {
  constructor({ status, code, detail }) {
    super(detail);
    Object.assign(this, { status, code });
  }
}

// A page keeps the key that it was drawn with, so that it never shows one user and acts as another.
let ownKey = localStorage.getItem(KEY);
let ended = false;

export const sessionKey = () => (ended ? null : ownKey);

function endSession() {
  ended = true;
  dispatchEvent(new Event("signedout"));
}

/** Another tab may have signed out, or signed in anew. */
function followOtherTabs() {
  const stored = localStorage.getItem(KEY);
  if (stored === ownKey) return;
  endSession();
  if (stored) location.reload();
}

addEventListener("storage", followOtherTabs);
addEventListener("pageshow", (event) => event.persisted && followOtherTabs());

export async function request(method, url, body, headers = {}, read = "json") {
  const key = sessionKey();
  if (key) headers["X-Sandboxd-Session"] = key;
  if (body) headers["Content-Type"] = "application/json";
  let response;
  try {
    response = await fetch(url, { method, headers, body: body && JSON.stringify(body), cache: "no-store" });
  } catch {
    throw new Problem({ status: 0, code: "unreachable", detail: "The server does not answer." });
  }
  if (response.ok) return response.status === 204 ? null : response[read]();
  const { status } = response;
  // The stored key is left alone: another tab may be replacing it just now.
  if (status === 401 && key && key === sessionKey() && url !== "/console/session") endSession();
  throw new Problem({ status, detail: `The server answered ${status}.`, ...(await response.json().catch(() => {})) });
}

/** path`/threads/${id}` keeps each value inside its own segment. */
export const path = (parts, ...values) => String.raw({ raw: parts }, ...values.map(encodeURIComponent));

export function query(fields) {
  const given = Object.entries(fields).filter(([, value]) => value != null && value !== "");
  return given.length ? `?${new URLSearchParams(given)}`.replaceAll("%2C", ",") : "";
}

export const get = (url, fields = {}) => request("GET", `/v1${url}${query(fields)}`);
export const download = (url) => request("GET", `/v1${url}`, undefined, {}, "blob");
export const post = (url, body) => request("POST", `/v1${url}`, body);
export const put = (url, body) => request("PUT", `/v1${url}`, body);
export const remove = (url) => request("DELETE", `/v1${url}`);

export async function all(url, fields = {}) {
  const items = [];
  let cursor;
  do {
    const page = await get(url, { ...fields, limit: 1000, cursor });
    items.push(...page.items);
    cursor = page.next_cursor;
  } while (cursor);
  return items;
}

/** A `post` for one form: sending the same thing again after a lost answer does not do it twice. */
export function poster() {
  let sent, key;
  return async (url, body) => {
    if (sent !== url + JSON.stringify(body)) key = crypto.getRandomValues(new Uint32Array(4)).join("-");
    sent = url + JSON.stringify(body);
    const result = await request("POST", `/v1${url}`, body, { "Idempotency-Key": key });
    sent = null;
    return result;
  };
}

export async function signIn(proof) {
  ownKey = (await request("POST", "/console/session", proof)).key;
  ended = false;
  localStorage.setItem(KEY, ownKey);
}

export async function signOut() {
  await request("DELETE", "/console/session");
  localStorage.removeItem(KEY);
  location.assign("/console/");
}
