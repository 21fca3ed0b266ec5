// The sidebar's threads: the newest roots, with the children of those that are unfolded.

import { h, refill, within } from "../lib/dom.js";
import { follow } from "../lib/feeds.js";
import { here, onNavigate, openThread, threadUrl } from "../lib/router.js";
import { childrenOf, learn, onChange, session, threads, watchTree } from "../lib/state.js";
import { button, iconButton } from "./controls.js";
import { icon } from "./icons.js";
import { Rows } from "./rows.js";
import { dot, stateOf } from "./status.js";

const [FIRST_ROOTS, MAX_ROOTS] = [200, 1000];
const UNFOLDED_UNASKED = 10;
const MAX_WATCHED = 100;

export function threadTree(signal) {
  let [rootIds, more, limit, archived] = [null, false, FIRST_ROOTS, false];
  let rootsFeed, revealed;
  const unfolded = new Map();
  const watches = new Map();
  const leads = new Set();

  const search = h("input", {
    type: "search",
    id: "filter",
    placeholder: "Filter threads",
    "aria-label": "Filter threads",
    oninput: draw,
  });
  const note = h(".tree-note");
  const rows = new Rows(signal, {
    height: 30,
    key: (item) => JSON.stringify(item),
    draw: row,
    onKey,
    id: "threads",
    role: "tree",
    "aria-label": "Threads",
  });
  const archive = iconButton("archive", "Show archived threads", () => listen({ archived: !archived }));
  search.addEventListener("keydown", (event) => {
    if (event.key !== "ArrowDown" && event.key !== "Enter") return;
    event.preventDefault();
    rows.element.focus();
    rows.moveTo(0);
  });

  function listen(change) {
    ({ limit, archived } = { limit, archived, ...change });
    archive.ariaPressed = archived;
    rootsFeed?.abort();
    rootsFeed = within(signal);
    follow(
      rootsFeed.signal,
      () => ({ feed: "roots", roots: { roots: true, limit, archived } }),
      (items) => {
        ({ ids: rootIds, more } = items.at(-1));
        for (const id of items.flatMap((item) => item.leads)) leads.add(id);
        learn(items.flatMap((item) => item.threads));
      },
    );
  }

  function fold(id, open) {
    unfolded.set(id, open);
    draw();
  }

  function onKey(key, item) {
    if (key === "Enter") openThread(item.id);
    else if (key === "ArrowRight" || (key === "ArrowLeft" && item.open && item.folds))
      fold(item.id, key === "ArrowRight");
    else if (key === "ArrowLeft" && item.depth)
      rows.moveTo(rows.items.findIndex(({ id }) => id === threads.get(item.id).parent_id));
    else return false;
    return true;
  }

  function row({ id, title, state, aside, depth, folds, open, current, beside }) {
    const toggle = (event) => {
      event.preventDefault();
      fold(id, !open);
    };
    const aria = {
      role: "treeitem",
      "aria-level": depth + 1,
      "aria-selected": String(current),
      "aria-expanded": folds && String(open),
    };
    return h(
      "a.tree-row",
      {
        ...aria,
        href: threadUrl({ id }),
        tabindex: -1,
        title,
        "data-thread": id,
        "data-beside": beside,
        style: { "--depth": depth },
      },
      h("span.twisty", { onclick: folds && toggle }, folds && icon("chevron")),
      dot(state),
      h("span.clip", title),
      h("span.provider.clip", aside),
    );
  }

  function visible(thread, route, word) {
    const { id, title, provider, depth } = thread;
    const isOpen = (other) => other === route.id || route.beside.some((pane) => pane.id === other);
    const children = childrenOf(id).filter((child) => archived || child.status !== "archived" || isOpen(child.id));
    const open = Boolean(word) || (unfolded.get(id) ?? depth > 0);
    const below = open ? children.flatMap((child) => visible(child, route, word)) : [];
    const text = [title, id, provider, thread.user, thread.project, stateOf(thread)].join(" ").toLowerCase();
    if (!below.length && !text.includes(word)) return [];
    // A root's children are unknown until its tree has been watched.
    const folds = children.length > 0 || (!open && leads.has(id));
    const facts = {
      id,
      title,
      state: stateOf(thread),
      aside: thread.side ? "side chat" : !depth && thread.user !== session.me.user ? thread.user : provider,
      depth,
      folds,
      open,
    };
    return [{ ...facts, current: id === route.id, beside: isOpen(id) }, ...below];
  }

  function watch(roots) {
    const wanted = new Set(
      roots
        .filter((root) => unfolded.get(root.id))
        .slice(0, MAX_WATCHED)
        .map((root) => root.id),
    );
    for (const [id, life] of watches) if (!wanted.has(id) && watches.delete(id)) life.abort();
    for (const id of wanted) {
      if (!watches.has(id)) watchTree(watches.set(id, within(signal)).get(id).signal, id);
    }
  }

  function draw() {
    const route = here();
    const current = threads.get(route.id);
    const roots = [...new Set([...(rootIds ?? []), current?.root_id])].map((id) => threads.get(id)).filter(Boolean);
    for (const root of roots.filter((root) => !root.done).slice(0, UNFOLDED_UNASKED)) {
      if (!unfolded.has(root.id)) unfolded.set(root.id, true);
    }
    const reveal = current && revealed !== current.id;
    for (let at = reveal && current; at; at = threads.get(at.parent_id)) unfolded.set(at.id, true);
    watch(roots);
    const word = search.value.trim().toLowerCase();
    rows.show(roots.flatMap((root) => visible(root, route, word)));
    const index = rows.items.findIndex((item) => item.current);
    if (reveal && index >= 0 && rootIds) {
      revealed = current.id;
      rows.moveTo(index);
    }
    const none = rootIds && !rows.items.length;
    refill(note, [none, !word, more, limit], () => [
      none && h("p", word ? "No thread matches." : "No threads yet."),
      more && limit < MAX_ROOTS && button("Show older threads", () => listen({ limit: MAX_ROOTS }), { kind: "quiet" }),
      more && limit === MAX_ROOTS && h("p", "These are the newest 1,000 trees."),
    ]);
  }

  listen();
  onChange(signal, draw);
  onNavigate(signal, draw);
  return h(
    ".tree",
    h(".tree-tools", h("label.search", icon("search"), search, h("kbd", "/")), archive),
    note,
    rows.element,
  );
}
