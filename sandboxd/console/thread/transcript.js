// A transcript of any length: only the blocks within a few screens of the reader are kept.

import { button, iconButton } from "../components/controls.js";
import { parse } from "../components/markdown.js";
import { empty, failure, loading } from "../components/states.js";
import { refreshLinks } from "../components/status.js";
import { arrange, fill, h, sleep } from "../lib/dom.js";
import { threadUrl } from "../lib/router.js";
import { onChange, threads } from "../lib/state.js";
import { drawBlock, isShown, proseOf } from "./blocks.js";
import { composer } from "./composer.js";
import { fold } from "./fold.js";
import { LogWindow } from "./log-window.js";

const LOAD_WITHIN_PX = 2500;
const KEEP_WITHIN_PX = 9000;
const MAX_LIVE_WEIGHT = 400;

/** Of a flood, a reader at the end sees only the last screens, so the rest is not drawn. */
function latest(blocks) {
  const length = (block) => block.parts?.reduce((sum, part) => sum + part.text.length, 0) ?? 0;
  const weigh = (block) => 1 + (block.stream === "thinking" ? 0 : Math.min(length(block), 20_000) / 500);
  let weight = 0;
  return blocks.slice(
    Math.max(
      blocks.findLastIndex((block) => (weight += weigh(block)) > MAX_LIVE_WEIGHT),
      0,
    ),
  );
}

function noAccess(id) {
  const text =
    "Operators see the state, cost and timing of every thread, and can stop it, but not what was said. An administrator can grant you access to transcripts.";
  return empty(
    "lock",
    "This transcript is private",
    text,
    h("a.button", { href: threadUrl({ id, view: "trace" }) }, "Open the trace"),
  );
}

export function transcript(signal, id, at) {
  const log = new LogWindow(signal, id, () => work((stale = true)));
  const list = h(".blocks");
  const scroller = h(
    ".scroller",
    { tabindex: 0, role: "region", "aria-label": "Transcript", onscroll, onkeydown },
    list,
  );
  const jump = (seq) => work((destination = { seq }));
  const [toStart, toEnd] = [
    iconButton("up", "Jump to the start", () => jump(1)),
    button("Latest", () => jump(null), { symbol: "down" }),
  ];
  const cover = h(".cover", loading());
  const element = h(
    ".transcript",
    h(".reader", scroller, h(".jumps", toStart, toEnd), cover),
    composer(signal, id, () => pinned || jump(null)),
  );
  let drawn = new Map();
  let destination = { seq: at, mark: true };
  let [pinned, stale, busy, lastTop] = [false, false, false, 0];

  const below = () => scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight;

  function scrollTo(top) {
    if (Math.abs(top - scroller.scrollTop) >= 1) scroller.scrollTop = top;
    lastTop = scroller.scrollTop;
  }

  /** Only the reader's own move upwards lets go of the end; content that grows does not. */
  function notePosition() {
    pinned = log.atEnd && (below() < 8 || (pinned && scroller.scrollTop >= lastTop));
    lastTop = scroller.scrollTop;
    toStart.hidden = pinned ? log.atStart : log.atStart && lastTop < 400;
    toEnd.hidden = pinned;
  }

  function onscroll() {
    notePosition();
    work();
  }

  function onkeydown(event) {
    if (event.key !== "Home" && event.key !== "End") return;
    event.preventDefault();
    jump(event.key === "Home" ? 1 : null);
  }

  /** Change the blocks, and leave what the reader is looking at where it is. */
  function inPlace(change) {
    notePosition();
    const [top, under] = [scroller.scrollTop, below()];
    const anchors = [...drawn].filter(([, { node }]) => node.offsetTop + node.offsetHeight > top).slice(0, 3);
    const offsets = anchors.map(([seq, { node }]) => [seq, node.offsetTop - top]);
    change();
    arrange(
      list,
      [...drawn.values()].map(({ node }) => node),
    );
    const [seq, offset] = offsets.find(([seq]) => drawn.has(seq)) ?? [];
    if (pinned) scrollTo(scroller.scrollHeight);
    else scrollTo(seq ? drawn.get(seq).node.offsetTop - offset : scroller.scrollHeight - scroller.clientHeight - under);
  }

  async function draw() {
    stale = false;
    const all = fold(log.events, isShown);
    const blocks = pinned ? latest(all) : all;
    if (blocks.length < all.length) log.dropBefore(blocks[0].seq);
    const changed = blocks.filter((block) => drawn.get(block.seq)?.last !== block.last);
    const parsed = await parse(changed.map(proseOf).filter(Boolean));
    const redrawn = (block) => {
      const old = drawn.get(block.seq);
      if (old?.last === block.last) return old;
      const node = drawBlock(block, threads.get(id), parsed);
      if (old?.node.querySelector("details[open]")) node.querySelector("details").open = true;
      return { last: block.last, node };
    };
    inPlace(() => (drawn = new Map(blocks.map((block) => [block.seq, redrawn(block)]))));
  }

  function trim() {
    const [top, bottom] = [
      scroller.scrollTop - KEEP_WITHIN_PX,
      scroller.scrollTop + scroller.clientHeight + KEEP_WITHIN_PX,
    ];
    const all = [...drawn];
    const first = all.findIndex(([, { node }]) => node.offsetTop + node.offsetHeight > top);
    const beyond = all.findIndex(([, { node }]) => node.offsetTop > bottom);
    if (first > 0) log.dropBefore(all[first][0]);
    if (beyond > 0) log.dropFrom(all[beyond][0]);
    if (first > 0 || beyond > 0) inPlace(() => (drawn = new Map(all.slice(first, beyond > 0 ? beyond : undefined))));
  }

  async function arrive() {
    const { seq, mark } = destination;
    const asked = destination;
    await log.open(seq);
    if (destination === asked) destination = null;
    pinned = !seq;
    await draw();
    fill(cover);
    const blocks = [...drawn];
    const target =
      seq &&
      (blocks.find(([first, { last }]) => first === seq || last === seq) ??
        blocks.findLast(([first]) => first <= seq) ??
        blocks[0])?.[1].node;
    if (target && mark) {
      target.classList.add("target");
      target.querySelector("details")?.setAttribute("open", "");
    }
    scrollTo(target ? target.offsetTop - 80 : scroller.scrollHeight);
    pinned = !target;
    notePosition();
  }

  async function step() {
    if (destination) return arrive().then(() => true);
    const news = stale;
    if (!log.atStart && scroller.scrollTop < LOAD_WITHIN_PX) await log.earlier();
    else if (!log.atEnd && below() < LOAD_WITHIN_PX) await log.later();
    else if (!stale) return false;
    const began = performance.now();
    await draw();
    trim();
    // A streaming answer is parsed anew each time, so a long one is drawn less often.
    if (news) await sleep(Math.min(30 + 2 * (performance.now() - began), 1000));
    return true;
  }

  /** One step at a time, until nothing is left to do. */
  async function work() {
    if (busy) return;
    busy = true;
    while (!signal.aborted) {
      try {
        if (!(await step())) break;
      } catch (error) {
        if (error.status === 403) return fill(element, noAccess(id));
        const passing = error.status === 0 || error.status >= 500;
        if (!passing || !drawn.size) fill(cover, failure(error));
        if (!passing) return;
        await sleep(1500);
      }
    }
    busy = false;
  }

  const resizes = new ResizeObserver(() => pinned && scrollTo(scroller.scrollHeight));
  resizes.observe(scroller);
  signal.addEventListener("abort", () => resizes.disconnect());
  onChange(signal, () => refreshLinks(list));
  toStart.hidden = toEnd.hidden = true;
  work();
  return element;
}
