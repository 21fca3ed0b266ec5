"""Takes a sandbox's checkpoints. A turn waits only until the files are frozen; they are packed behind it."""

from __future__ import annotations

import asyncio
import os
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property, partial
from itertools import islice
from typing import TYPE_CHECKING

from sandboxd.checkouts.checkpoints import NO_FILES
from sandboxd.errors import Problem, Unavailable
from sandboxd.runner.checkpoints.outbox import Outbox, new_id
from sandboxd.runner.context import Context

if TYPE_CHECKING:
    from sandboxd.checkouts.checkpoints.freezing import Frozen
    from sandboxd.checkouts.checkpoints.layers import Digests
    from sandboxd.checkouts.checkpoints.recorder import Recorder
    from sandboxd.rules.event_types import ChangeSize
    from sandboxd.rules.link_messages import CheckpointRules, PiecesParams, PiecesResult

FREEZE_SECONDS = 120
_FEW_FILES = 200
"""Up to this many are compared without starting git."""
_CONVERSATION = (
    *("claude.json", "claude/projects/*/*.jsonl"),
    *("codex.json", "codex/sessions/**/*.jsonl"),
    *("pi-session.jsonl", "acp-transcript.md"),
)
"""The files of a thread's state folder from which its harness resumes. An ACP agent is told its transcript again."""


class Checkpoints:
    def __init__(self, context: Context) -> None:
        self._context, self._workspace = context, str(context.settings.workspace)
        self.folder = context.settings.root / "checkpoints"
        self.outbox = Outbox(self.folder / "outbox")
        self.turns: dict[str, set[str]] = {}
        """The threads that are in a turn, each with the others that have worked beside it."""
        self.gate = asyncio.Lock()
        """Held while the files are frozen or rewound."""
        self._packing: dict[str, asyncio.Task[str | None]] = {}
        self._commits: dict[str, str | None] = {NO_FILES: None}
        self._conversations: dict[str, tuple[str, Digests]] = {}
        self._files: str | None = None
        self._glimpse: object = None
        self._freezing: asyncio.Future[Frozen | None] | None = None

    @cached_property
    def _recorder(self) -> Recorder:
        from sandboxd.checkouts.checkpoints.recorder import Recorder

        env = self._context.environment.anonymous(self._context.settings.folder(None), exported=False)
        wanted = {name: value for name, value in env.items() if name in ("PATH", "HOME", "GIT_CONFIG_SYSTEM")}
        return Recorder(self._workspace, str(self.folder / "files"), wanted)

    @cached_property
    def _packer(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(1)  # Each checkpoint builds on the one before.

    def was_cut_off_in_rewind(self) -> bool:
        return not self.gate.locked() and (self.folder / "rewinding/order").exists()

    def pending(self) -> list[str]:
        """The ids of what has been captured and is not yet on the server."""
        return [*self._packing, *self.outbox.ids()]

    async def pieces(self, params: PiecesParams) -> PiecesResult:
        self.outbox.remove(params["done"])
        if params["start_over"]:
            async with self.gate:
                await self.packed(*self._packing)
                await asyncio.get_running_loop().run_in_executor(self._packer, self._recorder.start_over)
                self._files, self._conversations = None, {}
        return {"pieces": await self.outbox.next()}

    async def files(self, rules: CheckpointRules, *, may_tidy: bool = False) -> str:
        """Freeze the workspace, and return the id of its state. The id stays the same until something changes.

        If it `may_tidy`, earlier states can no longer be compared with later ones.
        """

        async def guarded() -> str:
            async with self.gate:
                return await self.files_behind_gate(rules, may_tidy=may_tidy)

        return await asyncio.shield(self._context.background(guarded()))

    async def files_behind_gate(self, rules: CheckpointRules, *, may_tidy: bool = False) -> str:
        if self._files in (None, NO_FILES) and not os.listdir(self._workspace) and not (self.folder / "files").exists():
            return NO_FILES
        glimpse = self._take_glimpse()
        if self._files and glimpse and glimpse == self._glimpse:
            return self._files
        if self._freezing and not self._freezing.done():
            raise Unavailable("checkpoint", "git is still reading the workspace for an earlier checkpoint")
        id, known, recorder = new_id(), self._files, self._recorder
        self._files = None
        if may_tidy and not self._packing and recorder.is_bloated(rules):
            await asyncio.get_running_loop().run_in_executor(self._packer, recorder.start_over)
            known = None
        self._freezing = asyncio.get_running_loop().run_in_executor(None, recorder.freeze, id, rules, known is None)
        try:
            frozen = await asyncio.wait_for(asyncio.shield(self._freezing), FREEZE_SECONDS)
        except TimeoutError:
            raise Unavailable("checkpoint", f"git took over {FREEZE_SECONDS} seconds to read the workspace") from None
        files = known if known and not frozen else id
        self._files, self._glimpse = files, glimpse
        if frozen:
            complete = frozen.is_complete
            self._packing[id] = self._context.background(self._pack(id, frozen, rules))
            if not complete and (failure := await self.packed(id)):
                raise Problem("checkpoint", failure)
        return files

    def _take_glimpse(self) -> object:
        """Something that differs whenever a small workspace has changed. None for a larger one."""
        from sandboxd.checkouts.checkpoints import layers

        if os.path.exists(os.path.join(self._workspace, ".git")):
            return None
        found = list(islice(layers.walk("", self._workspace + "/."), _FEW_FILES))
        return [(name, layers.stamp_of(status)) for name, _, status in found] if len(found) < _FEW_FILES else None

    async def _pack(self, id: str, frozen: Frozen, rules: CheckpointRules) -> str | None:
        """Pack frozen files into the outbox. Returns why that failed, if it did."""
        recorder = self._recorder

        def pack() -> str:
            with self.outbox.adding({"id": id, "parent": recorder.last, "thread": ""}) as file:
                parts = recorder.pack(id, frozen, rules, file)
            recorder.remember()
            return parts[0].files

        try:
            self._commits[id] = await asyncio.get_running_loop().run_in_executor(self._packer, pack)
        except Exception as error:
            if self._files == id:
                self._files = None
            return str(error)
        finally:
            del self._packing[id]
        return None

    def packing(self, id: str | None) -> asyncio.Task[str | None] | None:
        """The task that packs this state, while it runs. Its result is why it failed, if it did."""
        return self._packing.get(id or "")

    async def packed(self, *ids: str) -> str | None:
        """Wait until these states are packed, and return why one could not be."""
        tasks = [asyncio.shield(task) for task in map(self.packing, ids) if task]
        return next(filter(None, await asyncio.gather(*tasks)), None)

    async def compare(self, before: str | None, after: str | None) -> tuple[ChangeSize, list[str]] | None:
        """The size of the change between two states, and its paths. None if one of them could not be packed."""
        if before is None or after is None:
            return None
        if before == after:
            return {"files": 0, "added": 0, "removed": 0}, []
        await self.packed(before, after)
        if before in self._commits and (commit := self._commits.get(after)):
            with suppress(Problem, OSError, RuntimeError):
                comparing = partial(self._recorder.compare, self._commits[before], commit)
                return await asyncio.get_running_loop().run_in_executor(self._packer, comparing)
        return None

    async def conversation(self, thread: str) -> str | None:
        """Put what is new in a thread's conversation into the outbox, and return its id. None if it has none."""
        state = self._context.settings.homes / thread / "state"
        found = (path for pattern in _CONVERSATION for path in state.glob(pattern))
        files = {str(path.relative_to(state)): str(path) for path in found if stat.S_ISREG(path.lstat().st_mode)}
        if not files:
            return None
        from sandboxd.checkouts.checkpoints import layers

        def write() -> str:
            id, (parent, earlier) = new_id(), self._conversations.get(thread, ("", {}))
            with self.outbox.adding({"id": id, "parent": parent, "thread": thread}) as file:
                if (digests := layers.write(files, earlier, file)) == earlier:
                    file.truncate(0)
                    return parent
            self._conversations[thread] = id, digests
            return id

        return await asyncio.to_thread(write)
