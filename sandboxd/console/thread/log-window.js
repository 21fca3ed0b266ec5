// A stretch of a thread's log with no gap in it. While it reaches the end, it follows the live feed.

import { get, path } from "../lib/api.js";
import { within } from "../lib/dom.js";
import { follow } from "../lib/feeds.js";

const PAGE = 200;
const PAGES_FOR_ONE_ANSWER = 20;
const isAnswer = (event) => event?.type === "output" && event.stream === "assistant";

export class LogWindow {
  events = [];
  #feed = null;

  constructor(signal, id, onNews) {
    Object.assign(this, { signal, id, onNews });
  }

  get atStart() {
    return (this.events[0]?.seq ?? 1) === 1;
  }

  get atEnd() {
    return this.#feed !== null;
  }

  get #last() {
    return this.events.at(-1)?.seq ?? 0;
  }

  async #page(where) {
    return (await get(path`/threads/${this.id}/log`, { ...where, limit: PAGE })).items;
  }

  /** Markdown that starts in the middle of an answer reads wrongly, so this goes back to the answer's start. */
  async #pageBefore(seq) {
    let events = await this.#page({ before: seq });
    for (let pages = 0; pages < PAGES_FOR_ONE_ANSWER && isAnswer(events[0]); pages++) {
      const more = await this.#page({ before: events[0].seq });
      const start = more.findLastIndex((event) => !isAnswer(event));
      events = more.slice(Math.max(start, 0)).concat(events);
    }
    return events;
  }

  /** Move to the end, or to the event `seq`. */
  async open(seq) {
    const events = await this.#pageBefore(seq ? seq + 1 : Number.MAX_SAFE_INTEGER);
    this.#unfollow();
    this.events = events;
    if (seq) await this.later();
    else this.#follow();
  }

  async earlier() {
    const events = await this.#pageBefore(this.events[0].seq);
    this.events = events.concat(this.events);
  }

  async later() {
    const events = await this.#page({ after: this.#last });
    this.events = this.events.concat(events);
    if (events.length < PAGE) this.#follow();
  }

  dropBefore(seq) {
    this.events = this.events.filter((event) => event.seq >= seq);
  }

  dropFrom(seq) {
    this.#unfollow();
    this.events = this.events.filter((event) => event.seq < seq);
  }

  #follow() {
    this.#feed = within(this.signal);
    follow(
      this.#feed.signal,
      () => ({ feed: "log", thread: this.id, after: this.#last }),
      (events) => {
        this.events = this.events.concat(events);
        this.onNews();
      },
    );
  }

  #unfollow() {
    this.#feed?.abort();
    this.#feed = null;
  }
}
