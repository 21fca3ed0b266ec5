// All live feeds share one WebSocket, and each takes up where it left off after a reconnect.

import { Problem, get, sessionKey } from "./api.js";
import { sleep } from "./dom.js";

const SILENCE_MS = 20_000;
const feeds = new Map();
let socket;
let lastId = 0;

function send(message) {
  if (socket?.readyState === WebSocket.OPEN) socket.send(JSON.stringify(message));
}

/** `wish()` is asked again at each reconnect, so it can say how far the feed has come. */
export function follow(signal, wish, onItems, onError = () => {}) {
  if (signal.aborted) return;
  const id = ++lastId;
  feeds.set(id, { wish, onItems, onError });
  send({ id, ...wish() });
  signal.addEventListener("abort", () => feeds.delete(id) && send({ id }));
}

function receive(text) {
  const [id, ...lines] = text.split("\n");
  const feed = feeds.get(Number(id));
  const named = (name) =>
    lines.filter((line) => line.startsWith(name)).map((line) => JSON.parse(line.slice(name.length)));
  const items = named("data: ");
  if (items.length) feed?.onItems(items);
  for (const facts of named("error: ")) feed?.onError(new Problem(facts));
}

/** Resolves when the socket has closed or gone silent. */
function connect(onOpen) {
  return new Promise((resolve) => {
    socket = new WebSocket(`${location.origin.replace("http", "ws")}/console/feeds`, ["sandboxd", sessionKey()]);
    let timer = setTimeout(resolve, SILENCE_MS);
    socket.onclose = resolve;
    socket.onopen = () => {
      for (const [id, feed] of feeds) send({ id, ...feed.wish() });
      onOpen();
    };
    socket.onmessage = ({ data }) => {
      clearTimeout(timer);
      timer = setTimeout(resolve, SILENCE_MS);
      receive(data);
    };
  });
}

export async function stayConnected(onState) {
  for (let failures = 0; sessionKey(); failures++) {
    await connect(() => {
      failures = 0;
      onState(true);
    });
    socket.onmessage = null;
    socket.close();
    onState(false);
    await sleep(Math.min(250 * 2 ** failures, 4000) * (0.5 + Math.random()));
    // A browser does not say why a socket was refused; a request finds out whether the session has ended.
    await get("/me").catch(() => {});
  }
  dispatchEvent(new Event("signedout"));
}
