"""Records one workspace's checkpoints. `freeze` and `pack` may each run in a thread of their own."""

import json
import os
import shutil
import tarfile
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from typing import IO

from sandboxd.checkouts import setup_files
from sandboxd.checkouts.checkpoints import layers
from sandboxd.checkouts.checkpoints.freezing import Freezer, Frozen
from sandboxd.checkouts.git import Git
from sandboxd.checkouts.snapshot import EMPTY_TREE, LAYER, MARKS, TIPS, Part, packing
from sandboxd.errors import TooLarge
from sandboxd.rules.event_types import ChangeSize
from sandboxd.rules.link_messages import CheckpointRules


@dataclass
class _Chain:
    """What the latest checkpoint holds, and the next can leave out."""

    last: str = ""
    tips: dict[str, list[str]] = field(default_factory=dict)
    lfs: list[str] = field(default_factory=list)
    private: layers.Digests = field(default_factory=dict)
    whole: int = 0
    """The size of the chain's first checkpoint."""
    total: int = 0


class Recorder:
    def __init__(self, workspace: str, home: str, env: dict[str, str]) -> None:
        """It owns the folder `home`. `env` is for git."""
        self._workspace, self._home, self._env = workspace, home, env
        self._freezer: Freezer | None = None
        self._chain = _Chain()
        shutil.rmtree(os.path.join(home, "frozen"), ignore_errors=True)
        os.makedirs(os.path.join(home, "frozen"))
        with suppress(OSError, ValueError), open(os.path.join(home, "chain.json"), "rb") as file:
            self._chain = _Chain(**json.load(file))

    @property
    def last(self) -> str:
        """The id of the checkpoint on which the next one builds, or nothing."""
        return self._chain.last

    def start_over(self) -> None:
        """Drop our objects, and make the next checkpoint a whole one. Nothing frozen may be waiting to be packed."""
        self._freezer, self._chain = None, _Chain()
        shutil.rmtree(self._home, ignore_errors=True)
        os.makedirs(os.path.join(self._home, "frozen"))

    def is_bloated(self, rules: CheckpointRules) -> bool:
        """Whether earlier versions of files take so much of the sandbox's disk that it is time to `start_over`."""
        return self._chain.total > 2 * self._chain.whole + rules["limit"] // 4

    def freeze(self, id: str, rules: CheckpointRules, anyway: bool = False) -> Frozen | None:
        """Freeze the workspace. None if nothing has changed since the last time, unless it is wanted `anyway`."""
        inside = os.path.join(self._workspace, ".git")
        # Without a remote to complete it, a shallow clone's history cannot stand on its own.
        repository = os.path.exists(inside) and bool(rules["bases"] or not os.path.exists(f"{inside}/shallow"))
        freezer = self._freezer
        if freezer is None or freezer.repository != repository:
            freezer = self._freezer = Freezer(self._workspace, "", self._home, self._env, repository=repository)
        try:
            changed = freezer.look(rules["limit"])
            return freezer.freeze(os.path.join(self._home, "frozen", id)) if changed or anyway else None
        except BaseException:
            self._freezer = None
            shutil.rmtree(os.path.join(self._home, "frozen", id), ignore_errors=True)
            raise

    def pack(self, id: str, frozen: Frozen, rules: CheckpointRules, output: IO[bytes]) -> list[Part]:
        """Write what a frozen workspace adds to the `last` checkpoint. Call `remember` once the output is safe."""
        try:
            with tarfile.open(fileobj=output, mode="w|") as archive:
                packer = _FrozenPacker(archive, frozen.folder, self._chain)
                packer.add_frozen(frozen, frozen.git.present(rules["bases"]) if frozen.repository else [])
                if frozen.repository:
                    packer.parts[0].start = packing.start_of(frozen.git, rules["start"], rules["upstream"])
                    for name in (".git/config", ".git/info/exclude", f"{MARKS}/damaged", setup_files.RECORD):
                        packer.parked[name] = os.path.join(frozen.folder, name[1:])
                with open(layer := os.path.join(frozen.folder, LAYER), "wb") as file:
                    private = layers.write(packer.parked, self._chain.private, file)
                archive.add(layer, LAYER)
                packing.add_text(archive, TIPS, json.dumps(packer.tips))
                packing.add_manifest(archive, packer.parts)
            if output.tell() > rules["limit"]:
                raise TooLarge("too_large", f"it would add over {rules['limit']} bytes (limits.checkpoint)")
        except BaseException:
            self._freezer = None  # Its indexes may name objects that the agent has since pruned.
            raise
        finally:
            shutil.rmtree(frozen.folder, ignore_errors=True)
        tips = {part.path: named for part, named in zip(packer.parts, packer.tips, strict=True)}
        lfs, size = [oid for part in packer.parts for oid in part.lfs], output.tell()
        self._chain = _Chain(id, tips, lfs, private, self._chain.whole or size, self._chain.total + size)
        return packer.parts

    def remember(self) -> None:
        """Keep the chain's end on disk, so that a sandbox that has slept goes on from it."""
        with open(draft := os.path.join(self._home, "chain.new"), "w") as file:
            json.dump(asdict(self._chain), file)
        os.replace(draft, os.path.join(self._home, "chain.json"))

    def compare(self, before: str | None, after: str) -> tuple[ChangeSize, list[str]]:
        """How much two commits of the workspace's files differ, and in which paths."""
        pools = filter(os.path.isdir, (os.path.join(self._home, name, "objects") for name in os.listdir(self._home)))
        if not os.path.exists(os.path.join(self._home, "comparing/config")):
            Git(self._home, **self._env).run("init", "-q", "--template=", "--bare", "comparing")
        git = Git(self._home, **self._env).using(GIT_DIR="comparing", GIT_ALTERNATE_OBJECT_DIRECTORIES=":".join(pools))
        listed = git.lines("diff-tree", "-r", "-z", "--numstat", before or EMPTY_TREE, after)
        counts = [line.split("\t", 2) for line in listed]
        added, removed = (sum(int(each[side]) for each in counts if each[side] != "-") for side in (0, 1))
        return ChangeSize(files=len(counts), added=added, removed=removed), [each[2] for each in counts]


class _FrozenPacker(packing.Packer):
    def __init__(self, archive: tarfile.TarFile, scratch: str, chain: _Chain) -> None:
        super().__init__(archive, scratch, everything=True, known=chain.tips, known_lfs=chain.lfs)

    def add_frozen(self, frozen: Frozen, bases: list[str]) -> None:
        git = frozen.git
        files = git.using(GIT_INDEX_FILE=os.path.join(frozen.folder, "tracked"))
        if os.path.exists(untracked := os.path.join(frozen.folder, "untracked")):
            entries = git.using(GIT_INDEX_FILE=untracked).lines("ls-files", "-z", "--stage")
            files.run("update-index", "--add", "--replace", "-z", "--index-info", stdin=entries)
        part = packing.describe(git, frozen.path, git.ask("write-tree"), files.run("write-tree"))
        part.repository = frozen.repository
        self.add_part(git, git, part, bases)
        for name in (f"{folder}.git" for folder in frozen.nested):
            self.parked[os.path.join(frozen.path, name)] = os.path.join(git.root, name)
        for name in frozen.kept:
            self.parked[os.path.join(frozen.path, name)] = os.path.join(frozen.folder, "kept", name)
        os.mkdir(nothing := os.path.join(frozen.folder, "nothing"))
        self.parked |= {os.path.join(frozen.path, name): nothing for name in frozen.empty}
        for inner in frozen.inner:
            folder = os.path.relpath(inner.path, frozen.path or ".")
            self.add_frozen(inner, self.bases_of_submodule(git, folder, inner.git, bases))
