// One thread: its heading and actions, and its transcript, diff or trace.

import { iconButton } from "../components/controls.js";
import { empty, failure, loading } from "../components/states.js";
import { badge, stateOf } from "../components/status.js";
import { get, path } from "../lib/api.js";
import { fill, h, refill, within } from "../lib/dom.js";
import { cost, count } from "../lib/format.js";
import { go, here, threadUrl } from "../lib/router.js";
import { learn, onChange, threads, watchTree } from "../lib/state.js";
import { actions } from "./actions.js";
import { diff } from "./diff.js";
import { trace } from "./trace.js";
import { transcript } from "./transcript.js";

const VIEWS = new Map([
  ["transcript", ["Transcript", transcript]],
  ["diff", ["Diff", diff]],
  ["trace", ["Trace", trace]],
]);

function facts(thread) {
  const { usage } = thread;
  const tokens = usage.input_tokens + usage.output_tokens;
  const about = usage.estimated ? "~" : "";
  return [
    [thread.provider, thread.model].filter(Boolean).join(" · "),
    usage.cost_usd && about + cost(usage.cost_usd),
    thread.tree_cost_usd > usage.cost_usd + 1e-9 && `${cost(thread.tree_cost_usd)} with children`,
    tokens && `${count(tokens)} tokens`,
    thread.agent,
    thread.project,
    thread.restricted && "restricted: no secrets, no push",
    thread.where === "local" && "local",
    thread.user,
    thread.id,
  ].filter(Boolean);
}

export function pane(signal, id) {
  const [title, buttons, details, views] = [
    h(".pane-title"),
    h(".pane-actions"),
    h(".pane-facts"),
    h("nav.views", { "aria-label": "Views" }),
  ];
  const body = h(".pane-body", loading());
  const closer = h(".pane-close");
  const element = h(
    "section.pane",
    { "data-id": id },
    h("header.pane-head", h(".pane-top", title, closer), details, h(".pane-bottom", views, buttons)),
    body,
  );
  let wanted, shown, life, ready;

  function urlOf(view) {
    const route = here();
    if (route.id === id) return threadUrl({ ...route, view, at: null });
    return threadUrl({ ...route, beside: route.beside.map((other) => (other.id === id ? { id, view } : other)) });
  }

  function drawHead() {
    const close = () => go(threadUrl({ ...here(), beside: here().beside.filter((other) => other.id !== id) }));
    refill(closer, here().id === id, () => here().id !== id && iconButton("close", "Close pane", close));
    if (!ready) return;
    const thread = threads.get(id);
    element.ariaLabel = thread.title;
    refill(title, [thread.title, stateOf(thread)], () => [
      h("h1.clip", { title: thread.title }, thread.title),
      badge(stateOf(thread)),
    ]);
    refill(buttons, [thread.status, thread.done], () => actions(thread));
    refill(details, facts(thread), () => facts(thread).map((fact) => h("span", fact)));
    const link = ([view, [label]]) =>
      h("a", { href: urlOf(view), "aria-current": view === wanted.view && "page" }, label);
    refill(views, location.href, () => [...VIEWS].map(link));
  }

  function draw() {
    drawHead();
    if (!ready || shown === JSON.stringify(wanted)) return;
    shown = JSON.stringify(wanted);
    life?.abort();
    life = within(signal);
    const view = VIEWS.get(wanted.view)?.[1];
    fill(
      body,
      view
        ? view(life.signal, id, wanted.at)
        : empty("search", "Not found", "A thread has a transcript, a diff and a trace."),
    );
  }

  async function load() {
    try {
      const thread = threads.get(id) ?? (await get(path`/threads/${id}`));
      if (signal.aborted) return;
      learn([thread]);
      // The URL may hold only the start of an id.
      if (thread.id !== id)
        return go((location.pathname + location.search).replace(new RegExp(`(?<=[/=,])${id}\\b`), thread.id), {
          replace: true,
        });
      watchTree(signal, thread.root_id);
      ready = true;
      draw();
    } catch (error) {
      fill(body, failure(error, load));
    }
  }

  onChange(signal, drawHead);
  queueMicrotask(load);
  return {
    element,
    show(view, at) {
      wanted = { view, at: at ?? null };
      draw();
    },
  };
}
