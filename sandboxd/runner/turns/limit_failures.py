"""Tells a failure that the sandbox's limits caused from one that the thread did."""

import errno
import os
import signal
from dataclasses import replace

from sandboxd.errors import Problem
from sandboxd.harnesses import Outcome
from sandboxd.runner.context import Context

NEARLY_FULL = 2**20


def failure(error: Exception) -> Outcome:
    if isinstance(error, Problem):
        return Outcome("failed", error.code, error.message)
    reason = "disk" if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT) else "crash"
    return Outcome("failed", reason, f"{type(error).__name__}: {error}")


class LimitFailures:
    """Finds out whether a turn failed on one of the sandbox's limits.

    Made when a turn starts. The kernel counts for the whole sandbox, and does not say whom it hit.
    """

    def __init__(self, context: Context) -> None:
        self._context = context
        self._oom_kills = context.system.oom_kills()
        self._refused_forks = context.system.refused_forks()

    def name(self, outcome: Outcome, exit_code: int | None) -> Outcome:
        if outcome.reason not in ("exit", "crash") or not self._context.settings.isolated:
            return outcome
        system = self._context.system
        killed = exit_code in (-signal.SIGKILL, 128 + signal.SIGKILL)
        disk = os.statvfs(self._context.settings.root)
        kills = system.oom_kills()
        # A build tool hides how its child died. With no other suspect, a kill that nobody has answered for is its own.
        alone = self._context.turns_running == 1 and kills > self._context.oom_kills_named
        if kills > self._oom_kills and (killed or alone):
            self._context.oom_kills_named = kills
            reason, cause = "oom", "The sandbox ran out of memory. Use less, or raise `sandbox.memory`."
        elif system.refused_forks() > self._refused_forks:
            reason, cause = "pids", "The sandbox reached its process limit. Start fewer, or raise `sandbox.pids`."
        elif disk.f_bavail * disk.f_frsize < NEARLY_FULL or (disk.f_files and not disk.f_favail):
            reason, cause = "disk", "The sandbox's disk is full. Delete files to go on."
        else:
            return outcome
        return replace(outcome, reason=reason, detail=f"{cause} ({outcome.detail})")
