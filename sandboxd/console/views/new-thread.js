import { field, options, page } from "../components/controls.js";
import { callout, empty, sentence } from "../components/states.js";
import { all, get, path, poster } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { openThread } from "../lib/router.js";
import { learn, mayWork } from "../lib/state.js";

const THINKING = ["off", "minimal", "low", "medium", "high", "xhigh", "max"];

export function newThread() {
  if (!mayWork())
    return empty(
      "lock",
      "Operators start no threads",
      "Your role can watch and stop every tree. An administrator can change it.",
    );
  const select = (name, onchange) => h("select", { name, onchange });
  const guarded = (work) => () => work().catch(refuse);
  const prompt = h("textarea", {
    name: "prompt",
    rows: 7,
    required: true,
    autofocus: true,
    placeholder: "What should it do?",
  });
  const [project, agent] = [select("project", guarded(listAgents)), select("agent")];
  const [provider, model, thinking] = [
    select("provider", guarded(listModels)),
    select("model", listThinking),
    select("thinking"),
  ];
  const [problem, missing] = [h(".slot"), h(".slot")];
  const start = h("button.button", { "data-kind": "primary" }, "Start thread");
  const send = poster();
  let models = [];

  function refuse(error) {
    fill(problem, callout("bad", sentence(error.message)));
  }

  async function listProjects() {
    const found = await all("/projects");
    fill(project, options([["", "None: an empty workspace"], ...found.map(({ id, name }) => [id, name])]));
  }

  async function listProviders() {
    const found = (await get("/providers")).items.filter(({ kind }) => kind !== "external");
    const choices = found.map(({ name, available }) => [name, available ? name : `${name} (not set up)`, !available]);
    fill(provider, options([["", "Automatic"], ...choices]));
    const usable = found.some(({ kind, available }) => available && kind !== "shell");
    const why = found.filter(({ detail }) => detail).map(({ detail }) => h("p", sentence(detail)));
    fill(missing, !usable && callout("warn", h("b", "No agent can run yet."), why));
  }

  async function listAgents() {
    const asked = project.value;
    const { items } = await get("/agents", { project: asked });
    if (asked === project.value) fill(agent, options([["", "None"], ...items.map(({ name }) => [name])], agent.value));
  }

  async function listModels() {
    const asked = provider.value;
    const found = asked && asked !== "shell" ? (await get(path`/providers/${asked}/models`, { word: "*" })).items : [];
    if (asked !== provider.value) return;
    models = found;
    const standard = models.find((one) => one.default);
    const priced = ({ id, input_price, output_price }) => [id, `${id} · $${input_price} in, $${output_price} out`];
    fill(model, options([["", standard ? `Default: ${standard.id}` : "Automatic"], ...models.map(priced)]));
    model.disabled = !models.length;
    agent.disabled = thinking.disabled = asked === "shell";
    prompt.placeholder = asked === "shell" ? "A shell command" : "What should it do?";
    listThinking();
  }

  function listThinking() {
    const levels = models.find((one) => (model.value ? one.id === model.value : one.default))?.thinking ?? THINKING;
    fill(thinking, options([["", "Default"], ...levels.map((level) => [level])], thinking.value));
  }

  async function submit(event) {
    event.preventDefault();
    if (start.disabled) return;
    const body = Object.fromEntries([...new FormData(form)].filter(([, value]) => value.trim()));
    if (body.budget_usd) body.budget_usd = Number(body.budget_usd);
    start.disabled = true;
    try {
      const thread = await send("/threads", body);
      learn([thread]);
      openThread(thread.id);
    } catch (error) {
      refuse(error);
    }
    start.disabled = false;
  }

  const form = h(
    "form.card.form",
    {
      onsubmit: submit,
      onkeydown: (event) => event.key === "Enter" && (event.metaKey || event.ctrlKey) && form.requestSubmit(),
    },
    missing,
    field("Prompt", prompt),
    h(
      ".fields",
      field("Project", project),
      field("Branch, tag or commit", h("input", { name: "ref", placeholder: "The project's default" })),
      field("Agent", agent, "A role from the roster."),
      field("Provider", provider, "Automatic follows the agent, then the pool."),
      field("Model", model, "Prices are for a million tokens."),
      field("Thinking", thinking),
      field("Title", h("input", { name: "title", maxlength: 1000, placeholder: "The prompt's first line" })),
      field(
        "Budget in US dollars",
        h("input", { name: "budget_usd", type: "number", min: 0.01, step: "any", placeholder: "The server's default" }),
      ),
    ),
    problem,
    h(".form-actions", h("span.hint", h("kbd", "Ctrl"), " ", h("kbd", "Enter")), start),
  );
  for (const list of [listProjects, listProviders, listAgents, listModels]) guarded(list)();
  const view = page(
    "New thread",
    "It starts in a sandbox of its own, and can hand work to children on any harness.",
    form,
  );
  view.classList.add("narrow");
  return view;
}
