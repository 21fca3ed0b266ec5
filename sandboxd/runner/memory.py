"""Says so when the sandbox ran out of memory under a command, which by itself only ends with status 137.

The kernel counts its kills for the whole sandbox and does not say whom it hit, and neither does the note.
"""

from collections.abc import Callable
from pathlib import Path

from sandboxd.rules.event_types import RunnerEvent
from sandboxd.runner.system import System

NOTE = (
    "sandboxd: the sandbox ran out of memory while this command ran, and the kernel killed its largest process. "
    "Use less, for example with fewer parallel jobs, or ask for a higher `sandbox.memory`."
)
_SCRIPT = Path(__file__).with_name("memory-note.bash")


def bash_env(env: dict[str, str]) -> dict[str, str]:
    """Variables that make a harness's shell print the note, so that the model reads it in the command's own result."""
    return {
        "BASH_ENV": str(_SCRIPT),
        "SANDBOXD_BASH_ENV": env.get("BASH_ENV", ""),
        "SANDBOXD_MEMORY_NOTE": NOTE,
        # A first-level bash whose input is a socket, as Claude Code's is, takes itself for sshd's and skips BASH_ENV.
        "SHLVL": "1",
    }


class ToolWatch:
    """Reports running out of memory for a tool whose shell could not print the note, as when it was killed itself."""

    def __init__(self, system: System, tell_agent: Callable[[str], None]) -> None:
        self._system, self._tell_agent = system, tell_agent
        self._kills_at_start: dict[str, int] = {}

    def annotate(self, event: RunnerEvent) -> RunnerEvent:
        """A thread's event as it goes to the log."""
        if event["type"] == "tool.started":
            self._kills_at_start[event["call_id"]] = self._system.oom_kills()
        elif event["type"] == "tool.finished":
            before = self._kills_at_start.pop(event["call_id"], None)
            untold = before is not None and event["is_error"] and NOTE not in str(event["output"])
            if untold and self._system.oom_kills() != before:
                self._tell_agent(f"About your `{event['name']}` call that has just failed. {NOTE}")
                return event | {"output": f"{event['output']}\n{NOTE}".lstrip()}
        return event
