import { button, field, options } from "../components/controls.js";
import { callout, failure, loading, sentence, toast } from "../components/states.js";
import { get, path, put, remove } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";

const tag = (text, tone) => h("span.tag", { "data-tone": tone }, text);

/** `scoped(url)` adds whom a change is for. */
export function roster(scoped) {
  const list = h("div", loading());

  function override(agent, name, label, choices, current, redraw) {
    const url = () => scoped(path`/agents/${agent.name}/overrides/${name}`);
    const change = async ({ target }) => {
      try {
        redraw(await (target.value ? put(url(), { value: target.value }) : remove(url())), label);
        toast("Saved.", "good");
      } catch (error) {
        redraw(agent, label);
        toast(error.message);
      }
    };
    const values = [...new Set([current, ...choices])].filter(Boolean).map((value) => [value]);
    return field(label, h("select", { onchange: change }, options([["", "No override"], ...values], current)));
  }

  function row(first) {
    const element = h(".setting.agent", { role: "group", "aria-label": first.name });
    let choices;
    function redraw(agent, focus) {
      const edit = async () => {
        choices = await get(path`/agents/${agent.name}/overrides`);
        redraw(agent, "Model");
      };
      const overridden = (name) => (agent.origins[name] && agent.origins[name] !== "bundled" ? agent[name] : null);
      const skills = agent.skills.map(({ name, path }) => (path ? name : `${name} (missing)`));
      const facts = [
        `Model: ${agent.model ?? "from the pool"}`,
        `Reasoning: ${agent.thinking ?? "default"}`,
        `Tools: ${agent.tools?.join(", ") ?? "all"}`,
        skills.length > 0 && `Skills: ${skills.join(", ")}`,
        agent.delegates?.length > 0 && `Delegates to: ${agent.delegates.join(", ")}`,
        ...agent.notes,
      ];
      fill(
        element,
        h(
          ".grow",
          h(
            ".inline",
            h("b", agent.name),
            tag(agent.kind, agent.kind !== "bundled" && "accent"),
            agent.read_only && tag("read-only"),
          ),
          h("p", agent.description),
          h("p.hint", { title: agent.sources.map(({ path }) => path).join("\n") }, facts.filter(Boolean).join(" · ")),
        ),
        !choices && agent.kind !== "custom" && button("Override", edit),
        choices && override(agent, "model", "Model", choices.model, overridden("model"), redraw),
        choices && override(agent, "reasoning", "Reasoning", choices.reasoning, overridden("thinking"), redraw),
      );
      if (focus) element.querySelector(`[aria-label=${focus}]`).focus();
    }
    redraw(first);
    return element;
  }

  async function load() {
    try {
      const { items, faults } = await get("/agents");
      const warnings = faults.map(({ name, path, message }) =>
        h(".setting", callout("bad", h("b", `${name} cannot be used (${path})`), h("p", sentence(message)))),
      );
      fill(list, h(".card", warnings, items.map(row)));
    } catch (error) {
      fill(list, h(".card", failure(error, load)));
    }
  }

  load();
  return list;
}
