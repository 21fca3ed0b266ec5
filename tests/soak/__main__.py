"""Random trees under random faults, on an engine and filesystems of its own: `make soak SOAK_ARGS="--seed 2"`."""

import argparse
import tempfile
from pathlib import Path

from tests.soak.machine import own_machine
from tests.soak.run import soak

parser = argparse.ArgumentParser(prog="python -m tests.soak", description=__doc__)
parser.add_argument("--seed", type=int, action="append", help="may be repeated; default: 1, 2 and 3")
parser.add_argument("--turns", type=int, default=1000)
parser.add_argument("--faults", type=int, default=200)
parser.add_argument("--minutes", type=float, default=20, help="fail if a seed takes longer")
parser.add_argument("--image", default="sandboxd:latest")
args = parser.parse_args()

for seed in args.seed or (1, 2, 3):
    directory = Path(tempfile.mkdtemp(prefix=f"soak-{seed}-"))
    print(f"seed {seed}: the server's log is {directory}/server.log", flush=True)
    with own_machine(directory, args.image) as machine:
        print(soak(directory, machine, args.image, seed, args.turns, args.faults, args.minutes * 60), flush=True)
