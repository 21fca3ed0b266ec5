// The waterfall of a thread and its descendants.

import { icon } from "../components/icons.js";
import { Rows } from "../components/rows.js";
import { failure, loading } from "../components/states.js";
import { get, path } from "../lib/api.js";
import { fill, h, refill, repeat } from "../lib/dom.js";
import { cost, duration, plural, words } from "../lib/format.js";
import { go, threadUrl } from "../lib/router.js";
import { onChange, threads } from "../lib/state.js";

const KINDS = { turn: "Turn", model: "Model", tool: "Tool", sandbox: "Sandbox" };
const placeOf = (span) => threadUrl({ id: span.thread_id, at: span.seq });

export function trace(signal, id) {
  const closed = new Set();
  const [bar, axis, cover] = [h(".toolbar"), h(".span-row.axis"), h(".cover", loading())];
  const rows = new Rows(signal, {
    height: 28,
    key: (span) => JSON.stringify(span),
    draw: row,
    onKey,
    role: "tree",
    "aria-label": "Spans",
  });
  let [found, stale] = [null, true];

  function fold(span, open) {
    closed[open ? "delete" : "add"](span.span_id);
    draw();
  }

  function onKey(key, span) {
    if (key === "Enter") go(placeOf(span));
    else if (key === "ArrowLeft" || key === "ArrowRight") fold(span, key === "ArrowRight");
    else return false;
    return true;
  }

  function row(span) {
    const { folds, open, kind, error } = span;
    const toggle = (event) => (event.preventDefault(), fold(span, !open));
    const share = (seconds) => `calc(100% * ${seconds} / var(--total))`;
    const aside = (kind === "spawn" || kind === "turn") && span.title;
    const tip = [span.name, aside, error && `Failed: ${words(error)}`, span.detail].filter(Boolean).join("\n");
    const aria = { role: "treeitem", "aria-level": span.depth + 1, "aria-expanded": folds && String(open) };
    return h(
      "a.span-row",
      {
        ...aria,
        href: placeOf(span),
        tabindex: -1,
        title: tip,
        "data-kind": kind,
        "data-running": span.running,
        "data-failed": Boolean(error),
      },
      h(
        "span.span-name",
        { style: { "--depth": span.depth } },
        h("span.twisty", { onclick: folds && toggle }, folds && icon("chevron")),
        h("span.clip", h("span.name", span.name), error && h("span.bad", words(error)), aside && h("span.hint", aside)),
      ),
      h("span.track", h("span.bar", { style: { left: share(span.offset), width: share(span.duration) } })),
      h("span.number", kind !== "spawn" && duration(span.duration)),
      h("span.number", span.cost_usd > 0 && cost(span.cost_usd)),
    );
  }

  function draw() {
    const { spans, duration: total, cost_usd, omitted, url } = found;
    const visible = [];
    let hiddenBelow = Infinity;
    spans.forEach(({ attributes, ...span }, index) => {
      if (span.depth > hiddenBelow) return;
      const open = !closed.has(span.span_id);
      hiddenBelow = open ? Infinity : span.depth;
      visible.push({ ...span, open, folds: spans[index + 1]?.depth > span.depth });
    });
    rows.element.style.setProperty("--total", total || 1);
    rows.show(visible);
    const running = spans.filter((span) => span.running).length;
    const summary = [
      plural(spans.length, "span"),
      running && `${running} running`,
      omitted && `${plural(omitted, "earlier call")} left out`,
    ];
    fill(
      totals,
      h("b", duration(total)),
      h("b", cost(cost_usd)),
      h("span.hint.clip", summary.filter(Boolean).join(", ")),
    );
    refill(
      backend,
      url,
      () =>
        /^https?:/i.test(url ?? "") &&
        h(
          "a.button",
          { href: url, target: "_blank", rel: "noopener noreferrer" },
          icon("external"),
          "Open in your backend",
        ),
    );
    const ticks = [0, 1, 2, 3].map((quarter) => h("span", quarter ? duration((total * quarter) / 4) : "0"));
    fill(
      axis,
      h("span", "Span"),
      h("span.ticks", ticks),
      h("span.number", "Time"),
      h("span.number", { title: "Of the span and all under it" }, "Cost"),
    );
  }

  const [totals, backend] = [h(".inline.grow"), h(".slot")];
  fill(
    bar,
    totals,
    h(
      ".legend",
      Object.entries(KINDS).map(([kind, label]) => h("span", { "data-kind": kind }, label)),
    ),
    backend,
  );
  let known = threads.get(id);
  onChange(signal, () => {
    stale ||= known !== threads.get(id);
    known = threads.get(id);
  });
  // A running span grows with no event to say so.
  repeat(signal, 1500, async () => {
    if (!stale && !found.spans.some((span) => span.running)) return;
    try {
      stale = false;
      found = await get(path`/threads/${id}/trace`);
      fill(cover);
      draw();
    } catch (error) {
      stale = true;
      if (!found) fill(cover, failure(error));
    }
  });
  return h(".trace", bar, axis, rows.element, cover);
}
