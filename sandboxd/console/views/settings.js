import { button, iconButton, page, section, segments } from "../components/controls.js";
import { callout, failure, sentence, toast } from "../components/states.js";
import { get, path, post, put, query, remove } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { session } from "../lib/state.js";
import { roster } from "./roster.js";

const ON_OFF = [
  [true, "On"],
  [false, "Off"],
];
const ORIGINS = { global: "set for everyone", user: "your own" };

export function settings() {
  const [delegation, pool] = [h(".card"), h(".card")];
  const suggestions = h("datalist", { id: "entries" });
  const entry = h("input", {
    list: "entries",
    required: true,
    placeholder: "provider:model, such as claude:sonnet",
    "aria-label": "Pool entry",
  });
  const entries = h("div");
  const isAdmin = session.me.role === "admin";
  let scope = session.me.user === "admin" ? "global" : "user";
  const scoped = (url) => url + query({ scope });

  async function save(key, change) {
    const focused = [...view.querySelectorAll("button")].indexOf(document.activeElement);
    session.settings[key] = await change;
    draw();
    view.querySelectorAll("button")[focused]?.focus();
    const hidden = scope === "global" && session.settings[key].scope === "user";
    toast(hidden ? "Saved for everyone. Your own setting still comes first for you." : "Saved.", "good");
  }

  const set = (key, value) => save(key, put(scoped(path`/settings/${key}`), { value }));

  function origin(key) {
    const from = session.settings[key].scope;
    const reset =
      from === scope && button("Reset", () => save(key, remove(scoped(path`/settings/${key}`))), { kind: "quiet" });
    return [ORIGINS[from] && h("span.hint", ORIGINS[from]), reset];
  }

  function choice(key, label, text, choices) {
    const control = segments(label, choices, session.settings[key].value, (value) => set(key, value));
    return h(".setting", h(".grow", h("b", label), h("p.hint", text)), origin(key), control);
  }

  function poolRow(name, index, names) {
    const without = names.toSpliced(index, 1);
    const move = (step) => () => set("pool", without.toSpliced(index + step, 0, name));
    return h(
      ".setting.entry",
      h("span.rank", index + 1),
      h("span.mono.grow.clip", name),
      iconButton("up", `Move ${name} up`, move(-1), index === 0),
      iconButton("down", `Move ${name} down`, move(1), index === without.length),
      iconButton("close", `Remove ${name}`, () => set("pool", without)),
    );
  }

  function draw() {
    const { value, note } = session.settings.pool;
    const hidden = "sandboxd cannot show or steer them. Off makes it delegate through sandboxd.";
    const rescope = (chosen) => ((scope = chosen), draw());
    const whose = segments(
      "Changes apply to",
      [
        ["user", "Only me"],
        ["global", "Everyone"],
      ],
      scope,
      rescope,
    );
    fill(
      delegation,
      isAdmin &&
        h(
          ".setting",
          h(
            ".grow",
            h("b", "Changes apply to"),
            h("p.hint", "A user's own setting comes before the one for everyone."),
          ),
          whose,
        ),
      choice("placement", "Placement", "How a child opens, here and under tmux.", [
        ["tab", "Tabs"],
        ["split", "Side by side"],
      ]),
      choice("claude_subagents", "Claude Code's built-in subagents", hidden, ON_OFF),
      choice("codex_subagents", "Codex's built-in subagents", hidden, ON_OFF),
    );
    fill(
      entries,
      value.map(poolRow),
      note &&
        h(
          ".setting",
          callout(
            "plain",
            note.split("\n").map((line) => h("p", sentence(line))),
          ),
        ),
    );
    fill(poolOrigin, origin("pool"));
  }

  async function add(event) {
    event.preventDefault();
    await save("pool", post(scoped("/settings/pool/entries"), { entry: entry.value })).then(
      () => (entry.value = ""),
      (error) => toast(error.message),
    );
  }

  async function suggest() {
    const harnesses = (await get("/providers")).items.filter(({ kind }) => kind === "harness");
    const named = async ({ name }) =>
      (await get(path`/providers/${name}/models`)).items.map(({ id }) => h("option", { value: `${name}:${id}` }));
    fill(suggestions, await Promise.all(harnesses.map(named)));
  }

  const poolOrigin = h(".inline.slot");
  fill(pool, entries, h("form.setting", { onsubmit: add }, entry, suggestions, h("button.button", "Add"), poolOrigin));
  const view = page(
    "Settings",
    "How threads delegate.",
    section("General", null, delegation),
    section("Pool", "A thread that names no model takes the first entry, and fails over to the next.", pool),
    section(
      "Roster",
      "The agents that a thread can start. A bundled agent's model and reasoning can be overridden.",
      roster(scoped),
    ),
  );
  draw();
  Promise.all([get("/settings"), suggest()]).then(
    ([current]) => ((session.settings = current), draw()),
    (error) => fill(delegation, failure(error, draw)),
  );
  return view;
}
