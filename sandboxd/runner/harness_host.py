"""Where a harness sits: its folder, process mark and confinement. Adapters know it as their `AdapterHost`."""

import asyncio
import os
import shlex
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from sandboxd.errors import Problem
from sandboxd.rules.event_types import RunnerEvent
from sandboxd.runner import home, memory
from sandboxd.runner.context import Context
from sandboxd.runner.log.journal import Journal
from sandboxd.runner.processes import Child, Piped, send
from sandboxd.runner.system import LiveProcess

_COPIER = Path(__file__).with_name("guards") / "workspace_copy.py"


def _spellings(folder: Path, *, local: bool) -> list[str]:
    """The absolute paths by which a command would name this folder."""
    paths = [folder, real := folder.resolve()]
    if local and real.is_relative_to(users := Path.home().resolve()):
        paths += [start / real.relative_to(users) for start in map(Path, ("~", "$HOME", "${HOME}"))]
    return [str(path) for path in paths]


class HarnessHost:
    """One harness's folder, process mark and confinement.

    A warm harness has a host before it has a thread; the thread that claims it takes the host with it.
    """

    def __init__(self, context: Context, name: str) -> None:
        self._context = context
        self._settings = settings = context.settings
        self.folder = (settings.homes / name).resolve()
        self.state = self.folder / "state"
        self.mark = context.system.mark_of(f"{context.spool.id}/{self.folder.name}")
        self.cwd = Path()
        self.gateway_url = context.tunnels.url("gateway")
        self.local = not settings.isolated
        self.bypass_permissions = settings.bypass_permissions
        self.journal: Journal | None = None
        self.tools: memory.ToolWatch | None = None
        self.variables: dict[str, str] = {}  # the thread's own
        self.child: Child | None = None  # the latest process that the adapter started
        self.read_only = False
        self.off_limits: list[str] = []
        self._protected: list[Path] = []
        self._own_home = self.folder / "home"
        self._copy = settings.copies / self.folder.name

    @property
    def live(self) -> bool:
        return bool(self.child and not self.child.exited.done())

    @property
    def env(self) -> Mapping[str, str]:
        env = self._context.environment.anonymous(self.cwd) | self.variables
        if not self.local and self._own_home.exists():
            env["HOME"] = str(self._own_home)
        if self.read_only and self.local:  # the machine's own may hold the protected folder
            env["TMPDIR"] = scratch = str(self.folder / "tmp")
            env |= {"RUFF_CACHE_DIR": f"{scratch}/ruff", "MYPY_CACHE_DIR": f"{scratch}/mypy"}
            env["PYTEST_ADDOPTS"] = f"{env.get('PYTEST_ADDOPTS', '')} -o cache_dir={shlex.quote(scratch)}/pytest"
        if self.cwd.is_relative_to(self._copy):  # `uv run` would take the copy for another project, and install it.
            env["UV_NO_SYNC"] = "1"
        if not self.local:
            env |= memory.bash_env(env) | self._context.environment.for_java(env)
        return env | self._context.system.mark_env(self.mark)

    def state_of(self, thread_id: str) -> Path:
        return (self._settings.homes / thread_id).resolve() / "state"

    async def prepare(self, cwd: str | None, read_only: bool, *, own_home: bool = False, shell: bool = True) -> None:
        """`own_home` is for a harness that keeps its configuration and conversations in its home folder."""
        settings = self._settings
        self.cwd, self.read_only = settings.folder(cwd), read_only
        for name in ("state", "tmp") if self.local else ("state",):
            (self.folder / name).mkdir(parents=True, exist_ok=True)
        # A thread from before homes were shared keeps its own too.
        if not self.local and (own_home or read_only or self._own_home.exists()):
            home.link_into(self._own_home, settings.home)
        # On someone's own machine only read-only roles are confined: Landlock would also disable their sudo.
        self._protected = [] if self.local else [settings.spool, settings.bundle.parent]
        if read_only:
            checkout = settings.checkout_of(self.cwd)
            # Or it could leave a line in ~/.gitconfig, say, for a sibling that can write to run.
            shared = [] if self.local else [settings.home, settings.exports, settings.root / "local"]
            self._protected += [checkout, *shared]
            if not self._context.system.landlock:
                self.off_limits = _spellings(checkout, local=self.local)
            # Commands write caches and build output. A person's folder may be too large to copy.
            if self.off_limits or (shell and not self.local):
                await self._refresh_copy(checkout)
                self.cwd = self._copy / self.cwd.resolve().relative_to(checkout.resolve())

    async def _refresh_copy(self, checkout: Path) -> None:
        """Make a read-only role's copy like the workspace. The folder itself stays, as a live harness is in it."""
        from sandboxd.runner.guards.read_only_folders import can_guard

        self._copy.mkdir(parents=True, exist_ok=True)
        how = "link" if self._context.system.landlock or can_guard() else "copy"
        arguments = map(str, (_COPIER, checkout.resolve(), self._copy, how))
        code, said = await self._context.processes.tool(sys.executable, "-IS", *arguments)
        if code:
            detail = said.decode(errors="replace").strip().rpartition("\n")[2]
            raise Problem("crash", f"The workspace could not be copied for a read-only role: {detail}")

    async def clear_copy(self) -> None:
        if self._copy.exists():
            await self._context.processes.tool("find", str(self._copy), "-mindepth", "1", "-delete")

    @contextmanager
    def _confined(self) -> Iterator[Callable[[], object] | None]:
        """What a child that starts in this block calls before `exec`."""
        with self._context.system.confined(self.mark, self._protected) as enter:
            if enter is None or not self.off_limits:
                yield enter
                return
            from sandboxd.runner.guards.read_only_folders import guarding

            with guarding(self._protected) as guard:
                yield lambda: (enter(), guard())

    async def spawn(self, argv: list[str], env: dict[str, str]) -> Piped:
        with self._confined() as enter:
            self.child = child = self._context.processes.start(
                argv, self.cwd, {**self.env, **env}, [subprocess.PIPE] * 3, enter
            )
        return await asyncio.shield(Piped.of(child))

    def start_beside(self, argv: list[str]) -> Child:
        """Start a process of the thread that is not its harness. It has no input, and one pipe for all its output."""
        stdio = [subprocess.DEVNULL, subprocess.PIPE, subprocess.STDOUT]
        with self._confined() as enter:
            return self._context.processes.start(argv, self.cwd, self.env, stdio, enter)

    async def emit(self, event: RunnerEvent) -> None:
        if self.journal:
            self.journal.write(self.tools.annotate(event) if self.tools else event)
            await self.journal.room()

    def harness_processes(self) -> tuple[list[LiveProcess], list[LiveProcess]]:
        """The live harness's processes: itself with its helpers, and its commands, which get sessions of their own."""
        if not self.child or not self.live:
            return [], []
        entries = {entry.pid: entry for entry in self._context.system.processes([self.mark])}

        def under_harness(pid: int) -> bool:
            while pid != harness and pid in entries:
                pid = entries[pid].parent
            return pid == harness

        harness = self.child.pid
        family = [entry for entry in entries.values() if under_harness(entry.pid)]
        return [e for e in family if e.session == harness], [e for e in family if e.session != harness]

    def signal_commands(self, number: int) -> None:
        if self.child and self.live:
            harness = self.child.pid
            send([harness, *(entry.pid for entry in self.harness_processes()[1] if entry.parent == harness)], number)

    def give_to(self, thread_id: str) -> None:
        """Make this folder the thread's home, by a symlink. Harnesses record absolute paths, so it cannot move."""
        os.symlink(self.folder.name, self._settings.homes / thread_id)
