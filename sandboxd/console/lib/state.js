// What the page knows: who is signed in, their settings, and the threads that the feeds have told of.

import { follow } from "./feeds.js";

export const session = { me: null, settings: null };
export const threads = new Map();

const children = new Map();
const watched = new Map();
const changes = new EventTarget();

export const childrenOf = (id) => (children.get(id) ?? []).map((child) => threads.get(child));
export const onChange = (signal, listener) => changes.addEventListener("change", listener, { signal });
export const mayWork = () => session.me.role !== "operator";
export const isWorking = (thread) => thread.status === "running" || thread.status === "queued";

/** An operator who may not read a title gets the provider in its place, which tells no two threads apart. */
export const nameOf = ({ id, title, provider }) => (mayWork() || title !== provider ? title : id);

export function learn(views) {
  for (const thread of views) {
    const known = threads.get(thread.id);
    // Feeds and requests can overtake each other.
    if (known && known.last_seq > thread.last_seq) continue;
    if (!known && thread.parent_id) {
      const siblings = children.get(thread.parent_id) ?? [];
      const later = siblings.findLastIndex((id) => threads.get(id).created_at <= thread.created_at) + 1;
      siblings.splice(later, 0, thread.id);
      children.set(thread.parent_id, siblings);
    }
    threads.set(thread.id, { ...thread, title: nameOf(thread) });
  }
  changes.dispatchEvent(new Event("change"));
}

/** Keep a tree's threads up to date until `signal` aborts. Everyone who asks shares one feed. */
export function watchTree(signal, rootId) {
  if (signal.aborted) return;
  if (!watched.has(rootId)) {
    const life = new AbortController();
    watched.set(rootId, { life, users: 0 });
    const wish = () => ({ feed: "tree", thread: rootId });
    follow(life.signal, wish, (items) => learn(items.flatMap((item) => item.threads)));
  }
  const watch = watched.get(rootId);
  watch.users++;
  signal.addEventListener("abort", () => {
    if (--watch.users) return;
    watch.life.abort();
    watched.delete(rootId);
  });
}
