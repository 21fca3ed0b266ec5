// What a person can do to a thread.

import { button } from "../components/controls.js";
import { dialog } from "../components/dialog.js";
import { callout, sentence } from "../components/states.js";
import { get, path, post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { plural } from "../lib/format.js";
import { openThread } from "../lib/router.js";
import { isWorking, learn, mayWork, threads } from "../lib/state.js";

const flatten = ({ children, ...thread }) => [thread, ...children.flatMap(flatten)];
const titleOf = (id) => threads.get(id)?.title ?? id;

function survivors(failed) {
  const lines = failed.map(({ thread_id, detail }) => h("p", h("b", titleOf(thread_id)), ": ", sentence(detail)));
  return callout("bad", h("b", "These may still be running"), lines);
}

/** Takes the answer to a stop or an archive. */
async function ended({ may_still_run: left, ...thread }) {
  learn([thread]);
  if (left.length) await dialog("Not everything has stopped", survivors(left));
}

function report({ stopped, discarded, undelivered, failed }) {
  const part = (heading, note, ids) =>
    h(
      "section.report",
      h("h3", heading, h("span.tag", ids.length)),
      h("p.hint", note),
      ids.length > 0 &&
        h(
          "ul",
          ids.map((id) => h("li.clip", titleOf(id))),
        ),
    );
  return [
    failed.length ? survivors(failed) : h("p", "No process of this tree is left."),
    part("Stopped", "A message from a person starts a thread again.", stopped),
    part("Turns cut short", "Their files stay as they were.", discarded),
    part("Results not delivered", "The parent had not taken them. They stay readable.", undelivered),
  ];
}

export async function emergencyStop(rootId, title) {
  const text = h(
    "p",
    "Every thread of ",
    h("b", title || rootId),
    " is interrupted and its processes are killed. Files, transcripts and messages that wait for an agent are kept.",
  );
  if (!(await dialog("Stop the whole tree?", text, "Stop everything"))) return;
  const result = await post(path`/threads/${rootId}/emergency-stop`);
  // The report is worth showing without its titles.
  await get(path`/threads/${rootId}/tree`).then(
    (tree) => learn(flatten(tree)),
    () => {},
  );
  await dialog(`Emergency stop: ${plural(result.stopped.length, "thread")} stopped`, report(result));
}

async function archive({ id, title }) {
  const text = h(
    "p",
    h("b", title),
    " and its children are stopped and take no more messages. A sandbox that is left empty is removed once its work is saved. Transcripts stay readable.",
  );
  if (await dialog("Archive this thread?", text, "Archive")) await ended(await post(path`/threads/${id}/archive`));
}

async function sideChat({ id, title }) {
  const chat = await post("/threads", { side_of: id, title: `Side chat: ${title}`.slice(0, 200).toWellFormed() });
  learn([chat]);
  openThread(chat.id);
}

/** A narrow pane shows only the icon. */
function tool(symbol, label, work) {
  return Object.assign(button(h("span", label), work, { symbol, kind: "quiet" }), { title: label, ariaLabel: label });
}

export function actions(thread) {
  if (thread.status === "archived") return [];
  const isAgent = !["shell", "external"].includes(thread.provider);
  const busy = isWorking(thread) || (!thread.done && thread.status !== "stopped");
  const stop = async () => ended(await post(path`/threads/${thread.id}/stop`));
  return [
    busy && tool("stop", "Stop", stop),
    mayWork() && isAgent && !thread.side && tool("chat", "Side chat", () => sideChat(thread)),
    mayWork() && tool("archive", "Archive", () => archive(thread)),
    tool("halt", "Emergency stop", () => emergencyStop(thread.root_id, titleOf(thread.root_id))),
  ];
}
