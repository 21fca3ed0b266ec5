"""Which events of a log a thread's conversation holds, now that rewinds have taken some of them back."""

from collections.abc import Iterable

from sandboxd.rules.event_types import LogEvent


def remembered(log: Iterable[LogEvent], turn: int | None = None) -> list[LogEvent]:
    """The events that the conversation holds at the log's end, or held at the end of `turn`."""
    held: list[LogEvent] = []
    # A list is only ever added to, so a list and a length stand for an earlier moment.
    ends = {0: (held, 0)}
    before_rewind = ends[0]
    for event in log:
        if event["type"] == "thread.rewound":
            if not event["failure"]:
                to_turn = event["to_turn"]
                earlier, length = before_rewind if to_turn is None else ends.get(to_turn, ends[0])
                before_rewind, held = (held, len(held)), earlier[:length]
            continue
        held.append(event)
        if event["type"] == "thread.forked":
            ends[0] = held, len(held)
        elif event["type"] == "turn.settled":
            ends[event["turn"]] = held, len(held)
        if turn in ends and (turn or 0) < event["turn"]:
            break
    if turn is None:
        return held
    earlier, length = ends.get(turn, (held, len(held)))
    return earlier[:length]
