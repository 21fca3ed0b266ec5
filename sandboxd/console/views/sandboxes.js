import { button, meter, page, table } from "../components/controls.js";
import { dialog } from "../components/dialog.js";
import { empty, failure, loading, toast } from "../components/states.js";
import { badge } from "../components/status.js";
import { get, path, remove } from "../lib/api.js";
import { h, refill, repeat } from "../lib/dom.js";
import { bytes, clock, duration } from "../lib/format.js";
import { threadUrl } from "../lib/router.js";
import { mayWork, threads } from "../lib/state.js";

const PAGE = 50;

/** With the topmost of its threads that the page knows of. */
function named({ id, kind, image }) {
  const [thread] = [...threads.values()].filter((one) => one.sandbox_id === id).sort((a, b) => a.depth - b.depth);
  const note = kind === "host" ? "a user's machine" : image;
  return [
    h("span.mono.strong", { title: note }, id),
    thread ? h("a.hint.clip", { href: threadUrl({ id: thread.id }) }, thread.title) : h("span.hint.clip", note),
  ];
}

const state = ({ state, deleting, detail, created_at }) => [
  badge(deleting ? "deleting" : state),
  h("span.hint.clip", { title: detail }, detail ?? `created ${clock(created_at)}`),
];

function owner({ user, project, ref, commit }) {
  const source = [project, ref, commit?.slice(0, 7)].filter(Boolean).join(" · ");
  return [h("div.clip", { title: user }, user ?? "spare"), source && h("span.hint.clip", { title: source }, source)];
}

function memory({ stats }) {
  if (!stats?.memory_limit_bytes) return "–";
  return meter(
    stats.memory_bytes / stats.memory_limit_bytes,
    `${bytes(stats.memory_bytes)} of ${bytes(stats.memory_limit_bytes)}`,
  );
}

/** Saving can outlast the request. The row then stays, and shows how that ends. */
async function confirmAndDelete({ id, kind }) {
  const effect =
    kind === "host"
      ? " is disconnected, and its threads are stopped."
      : " is removed once its work is saved, and its threads are stopped. A message to one of them rebuilds it.";
  if (!(await dialog("Delete this sandbox?", h("p", h("b", id), effect), "Delete"))) return;
  const { deleting } = await remove(path`/sandboxes/${id}`);
  toast(deleting ? `Still deleting ${id}` : `Deleted ${id}`, "good");
}

export function sandboxes(signal) {
  const list = h("div", loading());
  const cursors = [null];
  let before = { at: 0, seconds: new Map() };

  /** The runtime counts seconds of CPU, so the load is the difference between two looks. */
  function withLoad(items) {
    const at = performance.now() / 1000;
    const load = ({ id, stats }) => (stats?.cpu_seconds - before.seconds.get(id)) / (at - before.at);
    const loaded = items.map((sandbox) => ({ ...sandbox, load: load(sandbox) }));
    before = { at, seconds: new Map(items.map(({ id, stats }) => [id, stats?.cpu_seconds])) };
    return loaded;
  }

  function draw(items, next) {
    if (!items.length && cursors.length === 1) {
      return h(
        ".card",
        empty("box", "No sandboxes", "One is made for each new tree, or with `sandboxd sandbox create`."),
      );
    }
    const cpu = ({ stats, load }) =>
      stats?.cpu_seconds
        ? [load >= 0 && `${Math.round(load * 100)}%`, h("span.hint.clip", `${duration(stats.cpu_seconds)} in all`)]
        : "–";
    const deletion = (sandbox) =>
      mayWork() &&
      !sandbox.spare &&
      button("Delete", () => confirmAndDelete(sandbox), { kind: "quiet", disabled: sandbox.deleting });
    const columns = [
      ["Sandbox", named, "half"],
      ["State", state, "half"],
      ["Owner and project", owner, "half"],
      ["Memory", memory, "number"],
      ["CPU", cpu, "number"],
      ["Processes", ({ stats }) => stats?.pids ?? "–", "number"],
      ["", deletion, "number"],
    ];
    const turn = (change) => () => (change(), load());
    const pager = [
      cursors.length > 1 &&
        button(
          "Newer",
          turn(() => cursors.pop()),
        ),
      next &&
        button(
          "Older",
          turn(() => cursors.push(next)),
        ),
    ];
    return [table(columns, items), h(".form-actions", pager)];
  }

  async function load() {
    const cursor = cursors.at(-1);
    try {
      const found = await get("/sandboxes", { stats: true, spares: true, limit: PAGE, cursor });
      if (cursor !== cursors.at(-1)) return;
      const items = withLoad(found.items);
      refill(list, [items, cursor, found.next_cursor, threads.size], () => draw(items, found.next_cursor));
    } catch (error) {
      refill(list, error.message, () => h(".card", failure(error)));
    }
  }

  repeat(signal, 3000, load);
  return page(
    "Sandboxes",
    "Where threads run. An idle sandbox falls asleep, keeps its files, and wakes when it is needed.",
    list,
  );
}
