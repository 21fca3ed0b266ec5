// Empty, loading and error states.

import { h } from "../lib/dom.js";
import { icon } from "./icons.js";

/** The server's messages start in lower case, and put commands in backticks. */
export function sentence(text) {
  const parts = (text.charAt(0).toUpperCase() + text.slice(1)).split("`");
  return parts.map((part, index) => (index % 2 ? h("code", part) : part));
}

export function empty(symbol, title, text, ...actions) {
  return h(".empty", h(".empty-icon", icon(symbol)), h("h3", title), h("p", sentence(text)), actions);
}

export const loading = () => h(".loading", { role: "status", "aria-label": "Loading" }, h(".spinner"));

export function failure(error, retry) {
  const title = { 0: "The server is out of reach", 403: "You have no access to this", 404: "Not found" }[error.status];
  const passing = ![403, 404].includes(error.status);
  const again = retry && passing && h("button.button", { type: "button", onclick: () => retry() }, "Try again");
  return empty(error.status === 403 ? "lock" : "alert", title ?? "That did not work", error.message, again);
}

export function callout(tone, ...content) {
  return h(".callout", { "data-tone": tone, role: tone === "bad" && "alert" }, icon("alert"), h("div", content));
}

export function toast(text, tone = "bad") {
  const note = h(
    ".toast",
    { role: "alert", "data-tone": tone },
    icon(tone === "bad" ? "alert" : "check"),
    h("span", sentence(text)),
  );
  document.querySelector(".toast")?.remove();
  document.body.append(note);
  setTimeout(() => note.remove(), tone === "bad" ? 8000 : 2000);
}
