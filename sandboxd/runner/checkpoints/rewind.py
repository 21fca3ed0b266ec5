"""Rewinds a workspace and one thread's conversation, from what the server has put into the folder `incoming`.

Renaming that folder is the moment of decision. From then on the rewind is finished, also after the server or the
sandbox was killed, and its event goes through the spool like any other.
"""

import json
import os
from contextlib import suppress

from sandboxd.errors import Conflict, Problem
from sandboxd.rules.event_types import RewindDone
from sandboxd.rules.link_messages import RewindParams
from sandboxd.runner.checkpoints.capture import Checkpoints
from sandboxd.runner.context import Context
from sandboxd.runner.jobs import Jobs
from sandboxd.runner.log.journal import Journal
from sandboxd.runner.threads import Thread

# $1 is the folder of the rewind, and $2 the thread's state folder.
_APPLY = """
set -e
GIT_LFS_SKIP_DOWNLOAD_ERRORS=1 "$SANDBOXD_BUNDLE/bin/sandboxd" sandbox snapshot rewind <"$1/files"
mkdir -p "$2"
find "$2/" -mindepth 1 -delete
[ ! -e "$1/conversation" ] || tar -C "$2" -xzmf "$1/conversation"
"""


class Rewinder:
    def __init__(self, context: Context, checkpoints: Checkpoints, jobs: Jobs) -> None:
        self._context, self._checkpoints, self._jobs = context, checkpoints, jobs
        self._decided = checkpoints.folder / "rewinding"

    async def rewind(self, params: RewindParams, thread: Thread | None) -> None:
        checkpoints = self._checkpoints
        incoming = checkpoints.folder / "incoming" / os.path.basename(params["id"])
        async with checkpoints.gate:
            if checkpoints.turns:
                raise Conflict("busy", f"thread {min(checkpoints.turns)} has just begun a turn in that folder")
            if thread:
                await thread.end_harness()
            since = await checkpoints.compare(params["before"], await checkpoints.files_behind_gate(params["rules"]))
            if since is None or since[0]["files"]:
                raise Conflict("changed", "the files have just changed; stop whatever writes to them, and try again")
            said = await checkpoints.conversation(params["thread"])
            (incoming / "order").write_text(json.dumps([params, said]))
            await self._context.processes.tool("rm", "-rf", str(self._decided))
            incoming.rename(self._decided)
            await self._finish()

    async def resume(self) -> None:
        async with self._checkpoints.gate:
            await self._finish()

    async def _finish(self) -> None:
        params: RewindParams
        params, said = json.loads((self._decided / "order").read_bytes())
        thread, state = params["thread"], self._context.settings.homes / params["thread"] / "state"
        done = await self._jobs.exec({"argv": ["sh", "-c", _APPLY, "rewind", str(self._decided), str(state)]})
        said_wrong = self._context.environment.secrets.mask(done["stderr"].strip())[-2000:]
        event = RewindDone(
            type="rewind.done",
            id=params["id"],
            to_turn=params["to_turn"],
            before=params["before"],
            said_before=said,
            files=None,
            conversation=None,
            failure=(said_wrong or f"exit status {done['exit_code']}") if done["exit_code"] else None,
        )
        with suppress(Problem, OSError):  # The next turn takes a checkpoint of its own.
            event["conversation"] = await self._checkpoints.conversation(thread)
            event["files"] = await self._checkpoints.files_behind_gate(params["rules"])
        Journal(self._context, thread).write_for(event, params["turn"], 0)
        (self._decided / "order").unlink()
        await self._context.processes.tool("rm", "-rf", str(self._decided), str(self._decided.with_name("incoming")))
