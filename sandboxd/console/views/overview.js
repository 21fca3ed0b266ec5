// The first page: what is running, and what it costs.

import { button, meter, page, section, table } from "../components/controls.js";
import { empty, failure, loading } from "../components/states.js";
import { get } from "../lib/api.js";
import { h, refill, repeat } from "../lib/dom.js";
import { clock, cost, count, plural, words } from "../lib/format.js";
import { threadUrl } from "../lib/router.js";
import { mayWork, nameOf } from "../lib/state.js";
import { emergencyStop } from "../thread/actions.js";

const SHOWN_TREES = 50;
const titled = (id, title) => h("a.strong.clip", { href: threadUrl({ id }), title }, title || id);
const figure = (label, value, note) => h(".card.figure", h("span.label", label), h("b", value), h("span.hint", note));

function figures(trees, today) {
  const sum = (name) => trees.reduce((total, tree) => total + tree[name], 0);
  const recent = sum("recent_cost_usd");
  return [
    figure("Running threads", sum("running"), `in ${plural(trees.filter((tree) => tree.running).length, "tree")}`),
    figure("Queued threads", sum("queued"), "waiting for their turn"),
    figure("Live trees, last 10 min", cost(recent), `${cost(recent * 6)} an hour at this pace`),
    figure(
      "Today (UTC)",
      cost(today.cost_usd),
      `${plural(today.calls, "call")}, ${count(today.input_tokens + today.output_tokens)} tokens`,
    ),
  ];
}

function ranking(trees) {
  if (!trees.length) {
    const start = mayWork() && h("a.button", { href: "/console/new", "data-kind": "primary" }, "Start a thread");
    return h(
      ".card",
      empty(
        "chart",
        "Nothing is running",
        "Trees appear here while they work, whether they start here, from `sandboxd thread spawn` or through the API.",
        start,
      ),
    );
  }
  const most = trees[0].recent_cost_usd || 1;
  const activity = ({ running, queued }) =>
    [running && `${running} running`, queued && `${queued} queued`].filter(Boolean).join(", ");
  const stop = (tree) =>
    tree.running + tree.queued > 0 &&
    Object.assign(
      button("Stop", () => emergencyStop(tree.root_id, tree.title), { symbol: "halt", kind: "quiet" }),
      { title: `Emergency stop of ${tree.root_id}` },
    );
  return table(
    [
      ["Tree", (tree) => titled(tree.root_id, tree.title), "wide"],
      ["Owner", (tree) => tree.user],
      ["Project", (tree) => tree.project ?? "–"],
      ["Threads", (tree) => activity(tree) || "at rest"],
      ["Last 10 min", (tree) => meter(tree.recent_cost_usd / most, cost(tree.recent_cost_usd)), "number"],
      ["Total", (tree) => cost(tree.tree_cost_usd), "number"],
      ["", stop, "number"],
    ],
    trees.slice(0, SHOWN_TREES),
  );
}

function failures(threads) {
  const columns = [
    ["Thread", (thread) => titled(thread.id, nameOf(thread)), "half"],
    ["Owner", (thread) => thread.user],
    ["Reason", (thread) => h("span.tag", { "data-tone": "bad" }, words(thread.reason))],
    ["Detail", (thread) => h("span.clip", { title: thread.detail }, thread.detail), "half"],
    ["Updated", (thread) => clock(thread.updated_at), "number"],
  ];
  return threads.length > 0 && section("Recent failures", null, table(columns, threads));
}

export function overview(signal) {
  const [numbers, live, failed] = [h(".figures"), h("div", loading()), h("div")];
  repeat(signal, 2000, async () => {
    try {
      const [{ items }, { total }, latest] = await Promise.all([
        get("/top", { limit: 1000 }),
        get("/usage", { since: new Date().toISOString().slice(0, 10) }),
        get("/threads", { status: "failed", limit: 5 }),
      ]);
      refill(numbers, [items, total], () => figures(items, total));
      refill(live, items, () => ranking(items));
      refill(failed, latest.items, () => failures(latest.items));
    } catch (error) {
      refill(live, error.message, () => h(".card", failure(error)));
    }
  });
  return page(
    "Overview",
    "What is running, and what it costs.",
    numbers,
    section("Live trees", "Ranked by what they spent in the last ten minutes.", live),
    failed,
  );
}
