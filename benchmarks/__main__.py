"""`python -m benchmarks [NAME...]`: runs groups of measurements, or single ones, and prints their tables."""

import argparse
import importlib
import os
import platform
import signal
import sys
import time
import traceback

import psutil

from benchmarks import figures
from benchmarks.rig import Rig

GROUPS = {
    "table": "starts.start starts.burst checkouts.fresh checkouts.tests delegation.shared delegation.delegate "
    "overheads.command overheads.logs overheads.gateway overheads.cli footprints.memory "
    "environments.clones",
    "width": "history.history searches.search crowd.crowd checkouts.repositories checkpoints.checkpoints",
    "interfaces": "interfaces.sdk interfaces.mcp interfaces.transfers mcp_calls.mcp_call",
    "cluster": "cluster.kubernetes",
}
_USUAL = ("table", "width", "interfaces")
_MEASURES = {
    path.partition(".")[2]: (group, path.partition(".")[0]) for group, paths in GROUPS.items() for path in paths.split()
}


def _function(name):
    return getattr(importlib.import_module(f"benchmarks.{_MEASURES[name][1]}"), name)


def _arguments():
    listing = "\n".join(f"  {group:11}{name:14}{_function(name).__doc__}" for name, (group, _) in _MEASURES.items())
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        epilog=f"groups and their measurements:\n{listing}\n\nThe exit status is 1 if one could not be taken.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help="a group or a measurement; the default is all but cluster"
    )
    parser.add_argument("--effort", type=float, default=1, help="multiplies the number of samples")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - {*GROUPS, *_MEASURES}:
        parser.error(f"there is no {', '.join(unknown)}; choose from {', '.join([*GROUPS, *_MEASURES])}")
    return arguments


def main():
    arguments, tables, failed = _arguments(), {}, []
    chosen = [name for name, (group, _) in _MEASURES.items() if {name, group} & set(arguments.names or _USUAL)]
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with Rig(arguments.effort) as rig:
        machine = f"{os.cpu_count()} cores ({platform.machine()}), {psutil.virtual_memory().total / 2**30:.0f} GiB"
        print(f"{machine}, Docker {rig.engine.version()['Version']}, Python {platform.python_version()}")
        try:
            for name in chosen:
                began, load = time.monotonic(), os.getloadavg()[0]
                try:
                    for row in _function(name)(rig):
                        tables.setdefault(_MEASURES[name][0], []).append(row)
                        print("  " + " | ".join(filter(None, row.cells())), file=sys.stderr)
                except Exception:
                    traceback.print_exc()
                    failed.append(name)
                rig.model.requests.clear()
                print(f"{name}: {time.monotonic() - began:.0f} s, load {load:.1f} before", file=sys.stderr)
        finally:
            for group, rows in tables.items():
                print(f"\n## {group}: medians, and 95th percentiles in brackets\n\n{figures.table(rows)}", flush=True)
    if failed:
        sys.exit(f"not measured: {', '.join(failed)}")


if __name__ == "__main__":
    main()
