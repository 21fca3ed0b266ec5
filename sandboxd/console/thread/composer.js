// Under a transcript: what the thread is waiting for, and the box for a message.

import { icon } from "../components/icons.js";
import { callout, sentence, toast } from "../components/states.js";
import { path, poster } from "../lib/api.js";
import { h, refill } from "../lib/dom.js";
import { mayWork, onChange, threads } from "../lib/state.js";

const drafts = new Map();

function invitation({ question, provider, status }) {
  if (question != null) return "Answer its question";
  if (provider === "shell") return "Run a command";
  return status === "running" ? "Steer the running turn" : "Send a message";
}

export function composer(signal, id, onSent) {
  const send = poster();
  const note = h(".slot");
  const text = h(
    "textarea",
    { rows: 1, "aria-label": "Message", oninput: () => drafts.set(id, text.value), onkeydown },
    drafts.get(id),
  );
  const form = h(
    "form.composer-box",
    { onsubmit },
    text,
    h("button.send", { "aria-label": "Send", title: "Send (Enter)" }, icon("up")),
  );

  function onkeydown(event) {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    form.requestSubmit();
  }

  async function onsubmit(event) {
    event.preventDefault();
    if (text.readOnly || !text.value.trim()) return;
    text.readOnly = true;
    try {
      await send(path`/threads/${id}/messages`, { text: text.value });
      text.value = "";
      drafts.delete(id);
      onSent();
    } catch (error) {
      toast(`Not sent: ${error.message}`);
    }
    text.readOnly = false;
  }

  function draw() {
    const thread = threads.get(id);
    const { question, waiting, status } = thread;
    text.placeholder = invitation(thread);
    form.hidden = status === "archived" || !mayWork();
    refill(note, [question, waiting, status], () => {
      if (question) return callout("warn", h("b", "It is waiting for an answer"), h("p.plain", question));
      if (status === "queued") return h(".working", h(".spinner"), sentence(waiting ? `queued: ${waiting}` : "queued"));
      if (status === "running") return h(".working", h(".spinner"), sentence(waiting ?? "working"));
      return (
        status === "archived" && h(".working", icon("archive"), "This thread is archived, and takes no more messages.")
      );
    });
  }

  onChange(signal, draw);
  draw();
  return h(".composer", note, form);
}
