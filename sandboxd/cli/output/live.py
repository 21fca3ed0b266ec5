"""A tree of threads, redrawn as it changes."""

from collections.abc import Iterator
from typing import Any, Self, TextIO

from sandboxd.cli.output import terminal, views
from sandboxd.client import Client


def trees(client: Client, thread_id: str) -> Iterator[dict[str, Any]]:
    """The nested tree, at first and after each change."""
    threads: dict[str, Any] = {}
    while threads.get(thread_id, {}).get("status") != "archived":
        for batch in client.batches("/threads/{}/tree/events", thread_id):
            threads.update((thread["id"], thread) for change in batch for thread in change["threads"])
            yield views.nest(threads, thread_id)


class Display:
    """On a terminal the tree stays at the bottom, below the notes. Elsewhere each change of state is a line."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._states: dict[str, str] = {}
        self._live = None
        if terminal.is_live(stream):
            from rich.console import Console
            from rich.live import Live

            self._live = Live(console=Console(file=stream), auto_refresh=False, redirect_stdout=False)

    def __enter__(self) -> Self:
        if self._live:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._live.stop()

    def note(self, text: str) -> None:
        if self._live:
            self._live.console.print(terminal.clean(text), style="dim", markup=False, highlight=False, emoji=False)
        else:
            terminal.say(text, self._stream)

    def draw(self, tree: dict[str, Any]) -> None:
        lines = views.tree_lines(tree, self._stream)
        if self._live:
            from rich.text import Text

            self._live.update(Text.from_ansi("\n".join(lines), no_wrap=True, overflow="ellipsis"), refresh=True)
            return
        for (id, state), line in zip(_states(tree), lines, strict=True):
            if self._states.get(id) != state:
                self._states[id] = state
                print(line, file=self._stream, flush=True)


def _states(tree: dict[str, Any]) -> Iterator[tuple[str, str]]:
    yield tree["id"], views.state(tree)
    for child in tree["children"]:
        yield from _states(child)
