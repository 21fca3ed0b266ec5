import { button, meter, page, table } from "../components/controls.js";
import { empty, failure, loading } from "../components/states.js";
import { badge } from "../components/status.js";
import { get } from "../lib/api.js";
import { fill, h, repeat } from "../lib/dom.js";
import { bytes, clock, duration } from "../lib/format.js";

const PAGE = 50;

const named = (sandbox) => [
  h("span.mono.strong", sandbox.id),
  h("span.hint.clip", sandbox.kind === "host" ? "a user's machine" : sandbox.image),
];
const state = ({ state, detail }) => [badge(state), detail && h("span.hint.clip", { title: detail }, detail)];
const project = ({ project, ref, commit }) => [
  project ?? "–",
  commit && h("span.hint.clip", `${ref ?? ""} ${commit.slice(0, 7)}`),
];

function memory({ stats }) {
  if (!stats?.memory_limit_bytes) return "–";
  return meter(
    stats.memory_bytes / stats.memory_limit_bytes,
    `${bytes(stats.memory_bytes)} of ${bytes(stats.memory_limit_bytes)}`,
  );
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
    const columns = [
      ["Sandbox", named, "half"],
      ["State", state, "half"],
      ["Owner", (sandbox) => sandbox.user ?? "spare"],
      ["Project", project],
      ["Memory", memory, "number"],
      ["CPU", cpu, "number"],
      ["Processes", ({ stats }) => stats?.pids ?? "–", "number"],
      ["Created", (sandbox) => clock(sandbox.created_at), "number"],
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
      if (cursor === cursors.at(-1)) fill(list, draw(withLoad(found.items), found.next_cursor));
    } catch (error) {
      fill(list, h(".card", failure(error)));
    }
  }

  repeat(signal, 3000, load);
  return page(
    "Sandboxes",
    "Where threads run. An idle sandbox falls asleep, keeps its files, and wakes when it is needed.",
    list,
  );
}
