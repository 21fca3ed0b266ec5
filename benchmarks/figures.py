"""Samples, goals and the table that shows them."""

import math
import statistics
from dataclasses import dataclass, field

MIB = 2**20


@dataclass(frozen=True)
class Goal:
    text: str
    most: float
    """The largest allowed ratio of sandboxd's median to the other side's."""


def faster(times):
    return Goal(f"{times}x faster", 1 / times)


def within(times):
    return Goal(f"within {times}x", times)


NO_SLOWER = Goal("no slower", 1)


@dataclass
class Row:
    """One comparison. With no goal, it is there to be read."""

    measure: str
    ours: list[float]
    beside: str = ""
    theirs: list[float] = field(default_factory=list)
    goal: Goal | None = None
    unit: str = "ms"

    @property
    def ratio(self):
        return statistics.median(self.ours) / statistics.median(self.theirs)

    @property
    def missed(self):
        return self.goal is not None and self.ratio > self.goal.most

    def cells(self):
        ours = self._show(self.ours)
        if not self.theirs:
            return [self.measure, ours, "", "", "", "", ""]
        less, more = ("faster", "slower") if self.unit == "ms" else ("less", "more")
        ratio = (
            f"{1 / self.ratio:.2f}x {less}" if 0 < self.ratio < 1 else f"{self.ratio:.2f}x {more * (self.ratio > 1)}"
        )
        verdict = [self.goal.text, "MISSED" if self.missed else "met"] if self.goal else ["", ""]
        return [self.measure, ours, self.beside, self._show(self.theirs), ratio.strip(), *verdict]

    def _show(self, samples):
        """The median, and in brackets the 95th percentile by nearest rank."""
        scale = {"ms": 1000, "MiB": 1 / MIB}.get(self.unit, 1)
        median, high = statistics.median(samples), sorted(samples)[math.ceil(0.95 * len(samples)) - 1]
        spread = f" ({_number(high * scale)})" if len(samples) > 1 else ""
        return f"{_number(median * scale)}{spread} {self.unit}"


def under(measure, value, limit, unit):
    return Row(measure, [value], "the limit", [limit], Goal("under it", 1), unit)


def _number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def table(rows):
    """Markdown, aligned for a terminal."""
    lines = [["measure", "sandboxd", "beside", "theirs", "ratio", "goal", ""], *(row.cells() for row in rows)]
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
