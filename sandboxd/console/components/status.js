import { h, refill } from "../lib/dom.js";
import { threadUrl } from "../lib/router.js";
import { threads } from "../lib/state.js";

/** Its status, or what matters more: it has a question, or its turn is over while its children work. */
export function stateOf(thread) {
  if (thread.question != null) return "asking";
  return thread.status === "completed" && !thread.done ? "delegating" : thread.status;
}

export const dot = (state) => h("span.dot", { "data-state": state, role: "img", "aria-label": state, title: state });
export const badge = (state) => h("span.badge", { "data-state": state }, h("span.dot", { "data-state": state }), state);

/** A link that `refreshLinks` keeps current. */
export function threadLink(id, title = id) {
  const link = h("a.thread-link", { href: threadUrl({ id }), "data-thread": id, "data-title": title });
  refresh(link);
  return link;
}

function refresh(link) {
  const thread = threads.get(link.dataset.thread);
  const [state, title] = thread ? [stateOf(thread), thread.title] : [null, link.dataset.title];
  refill(link, [state, title], () => [state && dot(state), h("span.clip", title)]);
}

export const refreshLinks = (parent) => parent.querySelectorAll(".thread-link").forEach(refresh);
