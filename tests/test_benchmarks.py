"""The benchmarks' arithmetic and their command line. The measurements themselves are `make bench`."""

import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.figures import Row, faster, within


@pytest.mark.parametrize(
    ("theirs", "goal", "shown"),
    [
        (0.5, faster(5), ["10.00x faster", "5x faster", "met"]),
        (0.2, faster(5), ["4.00x faster", "5x faster", "MISSED"]),
        (0.025, within(2), ["2.00x slower", "within 2x", "met"]),
        (0.02, within(2), ["2.50x slower", "within 2x", "MISSED"]),
    ],
)
def test_a_row_is_judged_by_its_medians(theirs, goal, shown):
    cells = Row("start", [0.01, *[0.05] * 17, 0.9, 7], "a peer", [theirs], goal).cells()
    assert (cells[1], cells[4:]) == ("50.0 (900) ms", shown)


def test_every_measurement_loads_and_an_unknown_one_is_refused():
    command = [sys.executable, "-m", "benchmarks", "strat"]
    ran = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True, timeout=120)
    assert ran.returncode == 2
    assert "there is no strat; choose from table, width, interfaces" in ran.stderr
