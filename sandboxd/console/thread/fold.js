// Events, folded into the blocks that a reader sees. A block is its first event, with what later ones added;
// `last` is the seq of the latest of those.

const TERMINAL = new Set(["stdout", "stderr"]);
const PROSE = new Set(["assistant", "thinking"]);
const ENDS_A_REPLY = new Set(["tool.started", "check.started", "failover", "history.mended", "turn.settled"]);

/** A terminal's output is cut where the events themselves say, so the cuts stay put as the window moves. */
function continues(block, event) {
  if (block?.type !== "output" || block.ended || block.turn !== event.turn) return false;
  if (block.stream !== event.stream && !(TERMINAL.has(block.stream) && TERMINAL.has(event.stream))) return false;
  if (PROSE.has(event.stream)) return true;
  const { text } = block.parts.at(-1);
  return text.length < 10_000 && event.seq % (text.endsWith("\n") ? 25 : 1000) !== 0;
}

export function fold(events, isShown) {
  const blocks = [];
  const open = new Map();
  // The reply that is still streaming. A notice or a message that arrives meanwhile is shown after it.
  let reply;
  const add = (event, more) => blocks[blocks.push({ ...event, last: event.seq, ...more }) - 1];
  const amend = (key, event, more) =>
    open.has(key) && Object.assign(open.get(key), more, { last: event.seq }) && open.delete(key);

  for (const event of events) {
    if (ENDS_A_REPLY.has(event.type)) reply = null;
    switch (event.type) {
      case "output": {
        const latest = reply ?? blocks.at(-1);
        const block = continues(latest, event) ? latest : add(event, { parts: [] });
        reply = PROSE.has(event.stream) ? block : null;
        block.parts.push(event);
        block.last = event.seq;
        break;
      }
      case "message.consumed":
        // What follows is a new reply, which must not run on in the last one's list or table.
        if (reply?.stream === "assistant") reply.ended = true;
        break;
      case "tool.started":
        open.set(`tool ${event.call_id}`, add(event));
        break;
      case "tool.finished":
        if (!amend(`tool ${event.call_id}`, event, { result: event }))
          add(event, { type: "tool.started", result: event });
        break;
      case "permission.requested":
        open.set(`permission ${event.request_id}`, add(event));
        break;
      case "permission.answered":
        amend(`permission ${event.request_id}`, event, { answer: event });
        break;
      case "turn.settled":
      case "failover":
        for (const key of open.keys()) amend(key, event, { abandoned: true });
        add(event);
        break;
      default:
        if (isShown(event)) add(event);
    }
  }
  return blocks;
}
