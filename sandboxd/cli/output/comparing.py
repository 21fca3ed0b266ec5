"""Prints the candidates of a best-of, or waits for them and prints how they compare."""

from __future__ import annotations

from sandboxd.cli import exits
from sandboxd.cli.output import results, terminal
from sandboxd.client.waiting import as_done

TYPE_CHECKING = False
if TYPE_CHECKING:
    from sandboxd.client import Client, Thread


def report(client: Client, first: Thread, timeout: float | None, *, waits: bool, as_json: bool) -> int:
    """The exit code of a wait is 0 if any candidate completed."""
    left = {thread.id: thread for thread in first.candidates()}
    if not waits:
        if as_json:
            terminal.print_json([thread.raw for thread in left.values()])
        else:
            terminal.say("\n".join(left))
        return exits.OK
    for thread in as_done(list(left.values()), timeout):
        if not thread.done:
            return results.conclude(client, thread, as_json=as_json)
        del left[thread.id]
    if left:
        return results.timed_out(list(left.values()), f"sandboxd thread spawn --run {first.run}", as_json=as_json)
    comparison = first.comparison()
    if as_json:
        terminal.print_json(comparison.raw)
    else:
        terminal.say(comparison.text)
    first.comparison(take=True)
    return exits.OK if any(each["status"] == "completed" for each in comparison.candidates) else exits.FAILED
