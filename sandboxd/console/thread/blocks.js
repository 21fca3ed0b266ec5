// How each block of a transcript looks.

import { clipped } from "../components/clipped.js";
import { button } from "../components/controls.js";
import { icon } from "../components/icons.js";
import { markdown } from "../components/markdown.js";
import { callout } from "../components/states.js";
import { threadLink } from "../components/status.js";
import { path, post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { asText, clock, duration, words } from "../lib/format.js";
import { mayWork } from "../lib/state.js";
import { attachment } from "./attachments.js";

const SHELL_NOTICE = /^.*", shell\) /;

const joined = (block) => block.parts.map((part) => part.text).join("");
const quoted = (block, tag) => block.text.match(new RegExp(`<${tag}>\\n([^]*)\\n</${tag}>`))?.[1];
const when = (block) => h("time", { datetime: block.at, title: block.at }, clock(block.at));
const line = (symbol, ...content) => h(".event", icon(symbol), content);
const warning = (heading, text, tone = "warn") => callout(tone, h("b", heading), text && h("p.plain", text));

const code = (value) => clipped("pre.code", [{ text: asText(value) }]);

/** Its content is built when it is first opened. */
function folded(summary, content, props) {
  const ontoggle = () => element.children.length === 1 && element.append(h(".folded-body", content()));
  const element = h("details.folded", { ...props, ontoggle }, h("summary", icon("chevron"), summary));
  return element;
}

function gist(input) {
  const { command, cmd, file_path, path, pattern, url, description, changes } = input ?? {};
  const main =
    command ?? cmd ?? file_path ?? path ?? pattern ?? url ?? description ?? changes?.[0]?.path ?? input ?? "";
  return (Array.isArray(main) ? main.map(asText).join(" ") : asText(main)).slice(0, 300);
}

function tool({ name, input, result, abandoned }) {
  const outcome = result
    ? [result.is_error && h("span.bad", "failed"), h("span.hint", duration(result.duration))]
    : abandoned
      ? h("span.hint", "cut short")
      : h(".spinner");
  return folded([h("b", name), h("span.mono.clip.grow", gist(input)), outcome], () => [
    input != null && [h("span.label", "Input"), code(input)],
    result && [h("span.label", "Result"), code(result.output || "(nothing)")],
  ]);
}

function permission({ request_id, tool, input, answer, abandoned }, thread) {
  const decide = (allow) => () => post(path`/threads/${thread.id}/permissions/${request_id}`, { allow });
  const open = !answer && !abandoned;
  const verdict = answer
    ? `${answer.allow ? "Allowed" : "Denied"} by ${answer.user}`
    : open
      ? "Waiting for its owner"
      : "The turn ended without an answer";
  return h(
    ".note",
    { "data-tone": open && "warn" },
    h("header", icon("lock"), h("b", `Permission to use ${tool}`)),
    code(input),
    open && mayWork()
      ? h(".inline", button("Allow", decide(true), { kind: "primary" }), button("Deny", decide(false)))
      : h("span.hint", verdict),
  );
}

function settled(block) {
  if (block.status === "failed")
    return warning(`Turn ${block.turn} failed: ${words(block.reason)}`, block.detail, "bad");
  return h(".turn-end", `Turn ${block.turn} ${block.status} after ${duration(block.duration)}`);
}

function output(block, _, prose) {
  if (block.stream === "assistant") return prose;
  if (block.stream === "thinking")
    return folded([h("i", "Thinking"), h("span.clip.grow.hint", joined(block).slice(0, 300))], () =>
      clipped(".plain", block.parts),
    );
  return clipped("pre.terminal", block.parts);
}

function message(block, thread, prose) {
  const sender = block.sender_id
    ? ["From", threadLink(block.sender_id)]
    : h("b", block.sender === "person" ? "Person" : "sandboxd");
  return h(
    ".note.message",
    h("header", sender, when(block)),
    thread.provider === "shell" ? code(block.text) : prose,
    block.attachments?.map((file) => attachment(file, thread)),
  );
}

function notice(block, _, prose) {
  if (block.candidates) {
    const links = block.candidates.map(({ id }) => threadLink(id));
    return h(".note", h("header", h("b", "Best of"), links, when(block)), code(block.text));
  }
  const error = quoted(block, "child_error");
  const outcome = h(
    "span",
    { class: block.status === "failed" && "bad" },
    block.status,
    block.status === "failed" && `: ${words(block.reason)}`,
    block.verdict === "passed" && ", and checked",
  );
  const printed = !prose && quoted(block, "child_words");
  return h(
    ".note",
    h("header", threadLink(block.child_id), outcome, when(block)),
    error && h("p.plain", error),
    prose,
    printed && code(printed),
  );
}

const BLOCKS = new Map(
  Object.entries({
    output,
    message,
    notice,
    "tool.started": tool,
    "tool.image": (block, thread) => attachment(block.attachment, thread),
    "mcp.call": (block) => warning(`A call to MCP server ${block.server} failed: ${words(block.failure)}`, block.detail),
    "permission.requested": permission,
    "turn.settled": settled,
    question: (block, _, prose) =>
      h(".note", { "data-tone": "warn" }, h("header", threadLink(block.child_id), "asks", when(block)), prose),
    asked: (block, _, prose) =>
      h(".note", { "data-tone": "warn" }, h("header", h("b", "Asked its parent"), when(block)), prose),
    "thread.created": (block) =>
      line("plus", `Created ${clock(block.at)}`, block.parent_id && [" by", threadLink(block.parent_id)]),
    "thread.spawned": (block) =>
      line(
        "branch",
        block.side ? "Side chat" : "Started",
        threadLink(block.child_id, block.title),
        `on ${block.provider}`,
      ),
    "sandbox.progress": (block) => line("box", block.message),
    "sandbox.step": ({ step, error, duration: seconds }) =>
      error
        ? warning(`The sandbox's ${step} failed`, error, "bad")
        : line("box", `Sandbox ${step} took ${duration(seconds)}`),
    "model.call": (block) => warning(`A call to ${block.model} failed: ${words(block.failure)}`, block.detail),
    "check.started": (block) => line("box", "Check", h("span.mono.clip", block.command)),
    "check.finished": ({ exit_code, output, duration: seconds }) =>
      folded(
        [
          h("b", { class: exit_code !== 0 && "bad" }, exit_code === 0 ? "The check passed" : "The check failed"),
          h("span.hint.grow", exit_code === null ? "out of time" : `exit status ${exit_code}`),
          h("span.hint", duration(seconds)),
        ],
        () => code(output || "(nothing)"),
      ),
    "schema.failed": (block) => warning("The answer does not fit its schema", block.message),
    failover: (block) => warning(`Failed over from ${block.from} to ${block.to}: ${words(block.reason)}`, block.detail),
    "message.kept": (block) => line("alert", `A message is kept for the next turn: ${words(block.cause)}`),
    "message.undelivered": (block) => line("alert", `A message was not delivered: ${words(block.cause)}`),
    "egress.refused": (block) => warning(`Refused a connection to ${block.host}:${block.port}`, block.message),
    "limit.warning": (block) => warning("Near a limit", block.message),
    "sandbox.rebuilt": (block) => warning("Files were lost", block.message),
    "service.failed": (block) => warning(`${block.service} failed`, block.message),
    "devcontainer.left_out": (block) => warning("Parts of devcontainer.json are left out", block.message),
    "checkpoint.failed": (block) => warning("No checkpoint", block.message),
    "thread.forked": (block) => line("alert", `Forked from ${block.from_id}`),
    "thread.rewound": ({ to_turn, failure }) =>
      failure
        ? warning("A rewind failed", failure, "bad")
        : line("alert", `Rewound to ${to_turn === null ? "before the last rewind" : `the end of turn ${to_turn}`}`),
    "setup.outdated": (block) => warning("Some packages are not installed", block.message),
    "history.mended": (block) => warning("The conversation was changed", block.message),
    "harness.configured": ({ loaded, skipped }) =>
      folded(`The repository's configuration: ${loaded.length} loaded, ${skipped.length} not`, () =>
        code([...loaded.map((what) => `Loaded: ${what}`), ...skipped.map((what) => `Not loaded: ${what}`)].join("\n")),
      ),
    "harness.warning": (block) => warning("A warning from the harness", block.message),
    "log.cut": (block) => warning("The log is cut", block.message),
    "stop.failed": (block) => warning("Some processes may still run", block.message, "bad"),
    "thread.stopped": () => line("stop", "Stopped"),
    "thread.archived": () => line("archive", "Archived"),
  }),
);

const ONLY_IF_FAILED = new Set(["model.call", "mcp.call"]);

export const isShown = (event) => BLOCKS.has(event.type) && (!ONLY_IF_FAILED.has(event.type) || event.failure);

/** The part of a block that is Markdown. */
export function proseOf(block) {
  if (block.type === "output") return block.stream === "assistant" ? joined(block) : undefined;
  if (block.type === "notice") return block.candidates || SHELL_NOTICE.test(block.text) ? undefined : quoted(block, "child_words");
  return { message: block.text, asked: block.text, question: block.question }[block.type];
}

/** `parsed` maps texts to their Markdown trees; a text that it lacks is shown as it is. */
export function drawBlock(block, thread, parsed) {
  const text = proseOf(block);
  const prose = text && (parsed.has(text) ? markdown(parsed.get(text)) : clipped(".plain", [{ text }]));
  const kind = block.type === "output" ? block.stream : block.type;
  return h(".block", { "data-seq": block.seq, "data-kind": kind }, BLOCKS.get(block.type)(block, thread, prose));
}
