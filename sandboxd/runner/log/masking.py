"""Masks secrets and tokens in output that arrives in pieces, on one stream or several."""

from dataclasses import dataclass, field
from typing import Generic, NamedTuple, TypeVar

from sandboxd.runner.log.scrub import MASK, Secrets, Span, merged

Name = TypeVar("Name", bound=str)


@dataclass(eq=False)
class _Stream:
    """One stream's text. Positions count from its first character."""

    unsent: str = ""
    sent: int = 0
    hidden: list[Span] = field(default_factory=list)
    masked_to: int = -1
    """Where the last mask ended, so that a secret which came in pieces gets one mask."""

    def release(self, end: int) -> str:
        """The masked text up to `end`."""
        if end <= self.sent:
            return ""
        parts, at = [], self.sent
        for start, stop in merged(self.hidden):
            start, stop = max(start, at), min(stop, end)
            if start < stop:
                parts += [self.unsent[at - self.sent : start - self.sent], "" if start == self.masked_to else MASK]
                at = self.masked_to = stop
        parts.append(self.unsent[at - self.sent : end - self.sent])
        self.unsent, self.sent = self.unsent[end - self.sent :], end
        self.hidden = [span for span in self.hidden if span[1] > end]
        return "".join(parts)


class _Piece(NamedTuple):
    stream: _Stream
    start: int
    text: str


class _Reading:
    """The end of the output as someone may read it, from the first place at which a secret may have begun."""

    def __init__(self) -> None:
        self._pieces: list[_Piece] = []
        self.doubtful: list[_Piece] = []
        """What has to wait for more output."""

    @property
    def _text(self) -> str:
        return "".join(piece.text for piece in self._pieces)

    def add(self, secrets: Secrets, piece: _Piece) -> None:
        self._pieces.append(piece)
        text = self._text
        for start, end in secrets.find(text):
            self._hide(start, end)
        remember, hold = secrets.unfinished(text)
        self.doubtful = self._between(hold, len(text))
        self._pieces = self._between(remember, len(text))

    def pause(self, secrets: Secrets) -> None:
        """Stop waiting. The rest of a secret is still recognized if it comes."""
        for start, end in secrets.find_cut_short(self._text):
            self._hide(start, end)
        self.doubtful = []

    def _hide(self, start: int, end: int) -> None:
        for piece in self._between(start, end):
            piece.stream.hidden.append((piece.start, piece.start + len(piece.text)))

    def _between(self, start: int, end: int) -> list[_Piece]:
        found = []
        for stream, position, text in self._pieces:
            if part := text[max(start, 0) : max(end, 0)]:
                found.append(_Piece(stream, position + max(start, 0), part))
            start, end = start - len(text), end - len(text)
        return found


class OutputMasker(Generic[Name]):
    """Looks for secrets in each stream alone and in all of them together, since logs are read both ways.

    Text that may be the start of a secret is held back. Both methods return what can go out now, as (stream, text).
    """

    def __init__(self) -> None:
        self._streams: dict[Name, tuple[_Stream, _Reading]] = {}
        self._together = _Reading()

    def write(self, secrets: Secrets, name: Name, text: str) -> list[tuple[Name, str]]:
        stream, alone = self._streams.pop(name) if name in self._streams else (_Stream(), _Reading())
        self._streams[name] = stream, alone  # The latest writer goes out last.
        piece = _Piece(stream, stream.sent + len(stream.unsent), text)
        stream.unsent += text
        alone.add(secrets, piece)
        self._together.add(secrets, piece)
        return self._release()

    def flush(self, secrets: Secrets) -> list[tuple[Name, str]]:
        for reading in (self._together, *(alone for _, alone in self._streams.values())):
            reading.pause(secrets)
        return self._release()

    def _release(self) -> list[tuple[Name, str]]:
        ready = []
        for name, (stream, alone) in self._streams.items():
            held = (piece.start for piece in alone.doubtful + self._together.doubtful if piece.stream is stream)
            if text := stream.release(min(held, default=stream.sent + len(stream.unsent))):
                ready.append((name, text))
        return ready
