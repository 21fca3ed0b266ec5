// The open threads: a strip of tabs, the main pane, and the panes beside it.

import { iconButton } from "../components/controls.js";
import { dot, stateOf } from "../components/status.js";
import { arrange, h, refill, within } from "../lib/dom.js";
import { go, here, onNavigate, threadUrl } from "../lib/router.js";
import { onChange, threads } from "../lib/state.js";
import { pane } from "./pane.js";

function tab(id, route) {
  const thread = threads.get(id);
  const title = thread?.title ?? id;
  const close = () => {
    const tabs = route.tabs.filter((other) => other !== id);
    const neighbour = tabs[Math.max(route.tabs.indexOf(id) - 1, 0)];
    go(threadUrl(id === route.id ? { id: neighbour, tabs, beside: route.beside } : { ...route, tabs }));
  };
  const href = threadUrl({ id, tabs: route.tabs, beside: route.beside });
  const link = h(
    "a",
    { href, title, "aria-current": id === route.id && "page" },
    thread && dot(stateOf(thread)),
    h("span.clip", title),
  );
  return h(".tab", link, iconButton("close", `Close ${title}`, close));
}

export function workspace(signal) {
  const [strip, row] = [h("nav.tabs", { "aria-label": "Open threads" }), h(".panes")];
  const open = new Map();

  function drawTabs() {
    const route = here();
    const known = route.tabs.map((id) => threads.get(id)).map((thread) => thread && [thread.title, stateOf(thread)]);
    refill(strip, [route, known], () => route.tabs.length > 1 && route.tabs.map((id) => tab(id, route)));
    if (threads.has(route.id)) document.title = `${threads.get(route.id).title} · sandboxd`;
  }

  function draw() {
    const route = here();
    const wanted = [route, ...route.beside.filter(({ id }) => id !== route.id)];
    for (const [id, { life }] of open) if (!wanted.some((one) => one.id === id) && open.delete(id)) life.abort();
    for (const { id } of wanted) {
      if (open.has(id)) continue;
      const life = within(signal);
      open.set(id, { life, ...pane(life.signal, id) });
    }
    arrange(
      row,
      wanted.map(({ id }) => open.get(id).element),
    );
    for (const { id, view, at } of wanted) open.get(id).show(view, at);
    drawTabs();
    strip.querySelector("[aria-current]")?.scrollIntoView({ block: "nearest", inline: "nearest" });
  }

  onNavigate(signal, draw);
  onChange(signal, drawTabs);
  draw();
  return h(".workspace", strip, row);
}
