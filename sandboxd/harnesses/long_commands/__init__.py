"""Moves an agent's long command to the background when a message waits behind it. The command is not ended.

Codex does that by itself. Claude Code and Pi wait for their shell, so `detachable.bash` and `pi-shell.mjs` stop
waiting when they get `SIGNAL`. Other programs ignore that signal.
"""

import re
import signal
from collections.abc import Collection
from pathlib import Path

from sandboxd.harnesses.turn import RunningTool

SIGNAL = signal.SIGURG
PI_EXTENSION = Path(__file__).with_name("pi-shell.mjs")
PI_ENV = {
    "SANDBOXD_DETACHED_NOTE": (
        "[sandboxd] A message is waiting for you, so this command was moved to the background. It still runs: do not "
        "start it again. Nothing tells you when it ends. Its further output, and then its exit status, go to"
    )
}
CLAUDE_ENV = PI_ENV | {"SANDBOXD_DETACHABLE": str(Path(__file__).with_name("detachable.bash"))}

# These take a result or an answer from the server, which would then wake nobody.
_WAITS_FOR_A_THREAD = re.compile(r"\bsandboxd\s+(run|thread\s+(spawn|wait|ask))\b")


def should_move(tools: Collection[RunningTool], patience: float, now: float) -> bool:
    """Whether the agent waits only for commands that can do without it, and has waited long enough."""
    movable = all(tool.name.lower() == "bash" and not _WAITS_FOR_A_THREAD.search(str(tool.input)) for tool in tools)
    return movable and any(now - tool.since >= patience for tool in tools)
