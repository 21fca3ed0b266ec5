"""`python -m benchmarks.console`: how soon a wide tree and a long transcript open in Chromium, and how they scroll."""

import os
import sys

from benchmarks import figures
from benchmarks.figures import Goal, Row
from benchmarks.rig import Rig
from tests.console.driving import chromium, link, long_log, wide_tree, with_log

THREADS, EVENTS = 500, 100_000
SMOOTH_SECONDS = 2 / 60 + 0.001

# Runs before the page's own scripts. The clock starts at the navigation, and stops at the frame after the content.
_WATCH = """
window.opened = new Promise((resolve) => new MutationObserver((_, observer) => {
  const shown = [...document.querySelectorAll(".tree-row .clip, .markdown strong")];
  if (!shown.some((one) => one.textContent === %r)) return;
  observer.disconnect();
  requestAnimationFrame(() => setTimeout(() => resolve(performance.now() / 1000)));
}).observe(document, { childList: true, subtree: true }));
"""
_SCROLL = """async ([selector, step]) => {
  const element = document.querySelector(selector);
  const frames = [];
  let stalls = 0, last = await new Promise(requestAnimationFrame);
  while (frames.length < 300) {
    const before = element.scrollTop;
    element.scrollTop += step;
    stalls += element.scrollTop === before;
    const now = await new Promise(requestAnimationFrame);
    frames.push((now - last) / 1000);
    last = now;
  }
  return [frames, stalls];
}"""


def _measure(rig, context, name, url, text, selector, step):
    openings = []
    for _ in range(rig.rounds(10)):
        for earlier in context.pages:
            earlier.close()
        page = context.new_page()
        page.add_init_script(_WATCH % text)
        page.goto(url, wait_until="commit")
        openings.append(page.evaluate("opened"))
    frames, stalls = page.evaluate(_SCROLL, [selector, step])
    yield Row(f"{name}: load the page", openings, "the limit", [1], Goal("under it", 1))
    yield Row(f"{name}: a frame, at {abs(step)} px each", frames)
    yield Row(f"{name}: frames of 300 that took over two", [sum(frame > SMOOTH_SECONDS for frame in frames)], unit="")
    yield Row(f"{name}: frames of 300 that waited for rows", [stalls], unit="")


def console(rig):
    """Opening and scrolling 500 threads and 100,000 events."""
    server = rig.cold_server
    tree, log = wide_tree(server, THREADS), with_log(server, "A long transcript", long_log(EVENTS))
    with chromium() as browser:
        context = browser.new_context(viewport={"width": 1440, "height": 900})
        page = context.new_page()
        page.goto(link(server))
        page.wait_for_selector(".sidebar")
        base = f"{server.url}/console/threads"
        yield from _measure(rig, context, f"{THREADS} threads", f"{base}/{tree}", "Part 20", "#threads", 45)
        last = f"Step {EVENTS // 5 - 1}"
        yield from _measure(rig, context, f"{EVENTS:,} events", f"{base}/{log}", last, ".scroller", -100)


if __name__ == "__main__":
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}")
    with Rig(effort=1) as rig:
        rows = list(console(rig))
    print(figures.table(rows))
    sys.exit(any(row.missed for row in rows))
