"""The `sandboxd` command. Each command is a module in `commands/`, and only the one that runs is imported."""

from __future__ import annotations

import io
import os
import sys

from sandboxd.cli import dispatch, exits
from sandboxd.cli.output import terminal
from sandboxd.errors import Problem

TYPE_CHECKING = False  # Importing `typing` would slow every command.
if TYPE_CHECKING:
    from sandboxd.client import Client


def connect() -> Client:
    from sandboxd.client import Client

    return Client(one_shot=True)


def own_thread() -> str | None:
    """The thread whose agent typed this command, if one did."""
    return os.environ.get("SANDBOXD_THREAD_ID") or None


def main(argv: list[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    try:
        code = dispatch.run(argv)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes once more as it exits.
        return exits.CLOSED_PIPE
    except KeyboardInterrupt:
        return exits.INTERRUPTED
    except Problem as problem:
        return _fail(problem, argv)
    except OSError as error:
        return _fail(Problem("os", str(error)), argv)
    except ModuleNotFoundError as error:
        if not own_thread():
            raise
        return _fail(Problem("outside_only", f"this command works only outside a sandbox ({error})"), argv)
    return code


def _fail(problem: Problem, argv: list[str]) -> int:
    if "--json" in argv:
        terminal.print_json({"code": problem.code, "detail": problem.message}, sys.stderr)
    else:
        terminal.note(f"sandboxd: {problem.message}")
    return exits.for_problem(problem)
