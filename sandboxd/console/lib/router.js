// The URL is the whole of what is on screen:
//   /console/threads/ID[/diff|/trace]?at=SEQ&tabs=ID,ID&beside=ID,ID.trace

import { query } from "./api.js";
import { session, threads } from "./state.js";

const BASE = "/console/";
const MAX_BESIDE = 3;

export function here() {
  const [page, id, view = "transcript"] = location.pathname.slice(BASE.length).split("/").filter(Boolean);
  const fields = new URLSearchParams(location.search);
  const list = (name) => [...new Set(fields.get(name)?.split(",").filter(Boolean))];
  const beside = list("beside").map((pane) => ({ id: pane.split(".")[0], view: pane.split(".")[1] ?? "transcript" }));
  const at = Number(fields.get("at")) || null;
  return { page: page ?? "", id, view, at, tabs: list("tabs"), beside: beside.slice(0, MAX_BESIDE) };
}

export function threadUrl({ id, view = "transcript", at, tabs = [], beside = [] }) {
  const suffix = (mark, name = "transcript") => (name === "transcript" ? "" : mark + name);
  const panes = beside.filter((pane) => pane.id !== id).map((pane) => pane.id + suffix(".", pane.view));
  const fields = { at, tabs: tabs.length > 1 ? tabs.join() : null, beside: panes.slice(-MAX_BESIDE).join() };
  return `${BASE}threads/${id}${suffix("/", view)}${query(fields)}`;
}

export function go(url, { replace = false } = {}) {
  if (url !== location.pathname + location.search) history[replace ? "replaceState" : "pushState"](null, "", url);
  dispatchEvent(new Event("navigated"));
}

/** A root opens alone. A child joins its tree's open threads, as a tab or a pane by the placement setting. */
export function openThread(id, placement = session.settings.placement.value) {
  const thread = threads.get(id);
  const now = here();
  const inTree = now.page === "threads" && thread && threads.get(now.id)?.root_id === thread.root_id;
  if (!inTree && !thread?.parent_id) return go(threadUrl({ id }));
  const from = inTree ? now : { id: thread.parent_id, tabs: [], beside: [] };
  if (from.id === id || from.beside.some((pane) => pane.id === id)) return go(threadUrl(from));
  if (thread.parent_id && (placement === "split" || thread.side) && !from.tabs.includes(id)) {
    return go(threadUrl({ ...from, beside: [...from.beside, { id }] }));
  }
  go(threadUrl({ id, tabs: [...new Set([...from.tabs, from.id, id])], beside: from.beside }));
}

export function onNavigate(signal, listener) {
  for (const name of ["navigated", "popstate"]) addEventListener(name, listener, { signal });
}

document.addEventListener("click", (event) => {
  const link = event.target.closest(`a[href^="${BASE}"]`);
  if (!link || event.defaultPrevented || event.metaKey || event.ctrlKey || event.shiftKey) return;
  event.preventDefault();
  if (link.dataset.thread) openThread(link.dataset.thread);
  else go(link.getAttribute("href"));
});
