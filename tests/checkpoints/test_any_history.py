"""Seeded histories, recorded with no sandbox. Any checkpoint restores exactly, and git's state is untouched."""

import io
import os
import random
import shutil
import tarfile
import tempfile
from pathlib import Path

import pytest

from sandboxd.checkouts import setup_files, snapshot
from sandboxd.checkouts.checkpoints import layers
from sandboxd.checkouts.checkpoints.recorder import Recorder
from sandboxd.checkouts.checkpoints.rewinding import rewind
from sandboxd.checkouts.git import Git
from sandboxd.checkouts.snapshot import packing
from sandboxd.checkouts.snapshot.applying import apply
from sandboxd.errors import Invalid, TooLarge
from tests.workspaces.rig import FINGERPRINT, Clone

SEED = r"""
git config --global protocol.file.allow always; git config --global init.defaultBranch main
for name in library remote; do
  git init -q $name; echo one > $name/file; git -C $name add .; git -C $name commit -qm $name
done
cd remote; mkdir src; echo a > src/a; echo b > src/b; echo '*.log' > .gitignore
printf '*.big filter=lfs -text\n*.txt text\n' > .gitattributes
git submodule -q add "$PWD/../library" lib; git add .; git commit -qm Files; cd ..
for name in work fresh; do git clone -q --recurse-submodules remote $name; done
git -C work config lfs.repositoryformatversion 0  # as any first use of LFS does
"""
# {n} is a new number, {f} one of a few paths, and {g} another. A step that fails changes what it changes.
STEPS = [
    "echo {n} >> {f}",
    "rm -rf {f}; echo {n} > {f}",
    "rm -rf {f}; mkdir -p {f}/deep; echo {n} > {f}/deep/file",
    "rm -rf {f}; ln -s {g} {f}",
    "rm -rf {f}",
    "mv {f} {g}",
    "git mv {f} {g}",
    "chmod +x {f}",
    "git add {f}; echo {n} >> {f}",
    "git add -A; git commit -qm {n}",
    "git commit -q --amend -m {n}",
    "git reset -q --hard HEAD^",
    "git clean -qfd",
    "git stash -qu",
    "git switch -qc branch{n}",
    "git switch -q --detach; git tag -am {n} tag{n}",
    "git switch -qc side{n}; echo a{n} > file; git commit -qam A; git switch -q -\n"
    "echo b{n} > file; git commit -qam B; git merge side{n}",
    "echo {n} > ignored.log",
    "echo {n} > forced{n}.log; git add -f forced{n}.log; git mv forced{n}.log forced{n}",
    "mkdir -p empty{n}/inner",
    r"printf 'one\r\n{n}\r\n' > lines.txt",
    r"printf 'one\r\n{n}\r\n' > src/lines.txt; git add src/lines.txt",
    "echo large {n} > data.big",
    "echo {n} >> lib/file",
    "echo {n} > lib/new; git -C lib add .; git -C lib commit -qm {n}",
    "git init -q nested; echo {n} > nested/file; git -C nested add .; git -C nested commit -qm {n}",
]
PATHS = ["file", "src/a", "src/b", "src", "new", "'with space ü'"]
STATE = r"""
find . -name .git -prune -o -type d -empty -print | sort
for repository in . lib nested; do [ -e $repository/.git ] || continue; (cd $repository
  git ls-files -s; git for-each-ref refs/heads refs/tags; git stash list; git rev-parse HEAD
  git symbolic-ref -q HEAD || true; git rev-parse -q --verify MERGE_HEAD || true
) done
"""
GIT_FOLDERS = "find .git -type f ! -path '*/lfs/*' -exec cksum {} + | sort"


@pytest.fixture
def seeded(clones, tmp_path, monkeypatch):
    home = tmp_path / "home"
    for name in [name for name in os.environ if name.startswith(("GIT_", "XDG_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(home))
    Clone(tmp_path, home).sh(SEED)
    work = Clone(tmp_path / "work", home)
    start = work.sh("git rev-parse HEAD")
    rules = {"bases": [start], "start": start, "upstream": "main", "limit": 2**20}
    return work, Recorder(str(work.path), str(tmp_path / "recorder"), {}), rules


def packed(recorder, name, frozen, rules):
    recorder.pack(name, frozen, rules, piece := io.BytesIO())
    return piece.getvalue()


def joined(pieces, scratch):
    """A whole snapshot of the last piece, from nothing but the pieces and the remotes."""
    folder = Path(tempfile.mkdtemp(dir=scratch))
    Git(str(folder)).run("init", "-q", "--bare")
    (folder / "objects/info/alternates").write_text(f"{scratch}/remote/.git/objects\n{scratch}/library/.git/objects\n")
    git, private = Git(str(folder)), layers.Stack(str(folder))
    for piece in pieces:
        parts = snapshot.extract(io.BytesIO(piece), str(folder))
        with (folder / snapshot.LAYER).open("rb") as layer:
            private.add(layer)
        for pack in folder.glob("*.pack"):
            if pack.stat().st_size > 32:
                with pack.open("rb") as file:
                    git.run("index-pack", "--stdin", stdin=file)
    with tarfile.open(folder / snapshot.PRIVATE, "w") as archive:
        private.add_to(archive)
    with tarfile.open(fileobj=(whole := io.BytesIO()), mode="w") as archive:
        for number, (part, tips) in enumerate(zip(parts, snapshot.read_tips(str(folder), len(parts)), strict=True)):
            with (folder / f"{number}.pack").open("wb") as file:
                revisions = [*tips, *(f"^{sha}" for sha in part.needs)]
                git.run("pack-objects", "--revs", "--stdout", "-q", stdin=revisions, stdout=file)
        for path in (*folder.glob("*.pack"), *folder.glob("*.lfs"), folder / snapshot.PRIVATE):
            archive.add(path, path.name)
        packing.add_manifest(archive, parts)
    return io.BytesIO(whole.getvalue())


@pytest.mark.parametrize("seed", range(int(os.environ.get("SANDBOXD_TEST_HISTORIES", 3))))
def test_any_checkpoint_restores_exactly(seed, seeded, tmp_path):
    work, recorder, rules = seeded
    work.sh("echo '*.log' >> .git/info/exclude")  # A history may delete .gitignore.
    chance, turns = random.Random(seed), 6
    steps = chance.sample(STEPS, len(STEPS))
    frozen, states = [], []
    for turn in range(turns):
        for number, step in enumerate(steps[turn::turns]):
            f, g = chance.sample(PATHS, 2)
            work.sh(f"(set +e; {step.format(n=10 * turn + number, f=f, g=g)}) >/dev/null 2>&1 || true")
        untouched = work.sh(GIT_FOLDERS)
        frozen.append(recorder.freeze(str(turn), rules, True))
        if not frozen[-1].is_complete:  # Otherwise the next turn runs first, as it may in a sandbox.
            frozen = [each if isinstance(each, bytes) else packed(recorder, "x", each, rules) for each in frozen]
        assert work.sh(GIT_FOLDERS) == untouched
        states.append(work.sh(FINGERPRINT + STATE))
    pieces = [each if isinstance(each, bytes) else packed(recorder, "x", each, rules) for each in frozen]

    work.sh("echo kept > kept.log")
    for turn in chance.sample(range(turns), 4):
        rewind(str(work.path), joined(pieces[: turn + 1], tmp_path))
        assert work.sh(FINGERPRINT + STATE) == states[turn], f"a rewind to {turn}"
    assert work.sh("cat kept.log") == "kept"
    apply(str(tmp_path / "fresh"), joined(pieces[: (turn := chance.randrange(turns)) + 1], tmp_path), carry=False)
    assert Clone(tmp_path / "fresh", work.home).sh(FINGERPRINT + STATE) == states[turn], f"a restore of {turn}"


def test_a_checkpoint_holds_only_what_is_new_and_has_a_limit(seeded):
    work, recorder, rules = seeded
    (work.path / "noise").write_bytes(random.Random(0).randbytes(300_000))
    assert len(packed(recorder, "1", recorder.freeze("1", rules), rules)) > 300_000
    assert recorder.freeze("2", rules) is None
    work.sh("git add noise; git commit -qm Noise; echo two > file")
    assert len(packed(recorder, "3", recorder.freeze("3", rules), rules)) < 30_000

    (work.path / "more").write_bytes(bytes(2**20 + 1))
    with pytest.raises(TooLarge, match=r"limits\.checkpoint"):
        recorder.freeze("4", rules)
    work.sh("echo more >> .gitignore")
    assert len(packed(recorder, "5", recorder.freeze("5", rules), rules)) < 30_000

    assert not recorder.is_bloated(rules)
    (work.path / "noise").write_bytes(random.Random(1).randbytes(800_000))
    packed(recorder, "6", recorder.freeze("6", rules), rules)
    assert recorder.is_bloated(rules)
    recorder.start_over()
    assert not recorder.last and not recorder.is_bloated(rules)


def test_a_rewind_leaves_what_either_state_ignores(seeded, tmp_path):
    work, recorder, rules = seeded
    piece = packed(recorder, "1", recorder.freeze("1", rules), rules)
    work.sh("echo then > then.log; echo now > now; echo now > .gitignore; echo x > plain; touch .git/index.lock")
    rewind(str(work.path), joined([piece], tmp_path))
    assert work.sh("cat then.log now; git status --short") == "then\nnow\n?? now"


def test_a_rewind_overwrites_no_file_that_has_come_to_be_ignored(seeded, tmp_path):
    work, recorder, rules = seeded
    work.sh("echo sample > .env; echo script > build; mkdir out; echo old > out/page")
    piece = packed(recorder, "1", recorder.freeze("1", rules), rules)
    work.sh(
        r"printf '.env\nbuild\nout\n' >> .gitignore; rm -r build out; mkdir build; echo two > file;"
        "echo mine | tee .env build/kept out"
    )
    rewind(str(work.path), joined([piece], tmp_path))
    assert work.sh("cat .env build/kept out file .gitignore").split() == ["mine", "mine", "mine", "one", "*.log"]


def test_a_rewind_to_before_a_submodule_leaves_what_that_ignores(seeded, tmp_path):
    work, recorder, rules = seeded
    piece = packed(recorder, "1", recorder.freeze("1", rules), rules)
    work.sh(
        'for name in extra plain; do git submodule -q add "$PWD/../library" $name; done;'
        "echo .env > extra/.gitignore; echo mine | tee extra/.env extra/new"
    )
    rewind(str(work.path), joined([piece], tmp_path))
    assert work.sh("ls -A extra; cat extra/.env; git status --short; test ! -e plain") == ".env\nmine\n?? extra/"


def test_a_rewind_to_before_the_repository_leaves_what_that_ignores(seeded, tmp_path):
    (folder := tmp_path / "plain").mkdir()
    work, rules = Clone(folder, seeded[0].home), {**seeded[2], "bases": [], "start": None}
    recorder = Recorder(str(folder), str(tmp_path / "plain-recorder"), {})
    work.sh("echo sample | tee .env file")
    piece = packed(recorder, "1", recorder.freeze("1", rules), rules)
    work.sh(r"git init -q; printf '.env\ndata\n' > .git/info/exclude; echo mine | tee .env data file later")
    rewind(str(folder), joined([piece], tmp_path))
    assert work.sh("LC_ALL=C ls -A; cat .env data file").split() == [".env", "data", "file", "mine", "mine", "sample"]


def test_set_ups_files_come_back_and_are_no_work(seeded, tmp_path):
    work, recorder, rules = seeded
    work.sh("mkdir .git/sandboxd; echo set-up | tee file lock")
    setup_files.note_after(Git(str(work.path)))
    pieces, changed = [], []
    for script in ("echo x > new", "echo edited | tee file lock", "echo set-up | tee file lock", "rm lock"):
        work.sh(script)
        parts = recorder.pack("x", recorder.freeze("x", rules), rules, piece := io.BytesIO())
        pieces.append(piece.getvalue())
        changed.append(recorder.compare(rules["start"], parts[0].files)[1])
    assert changed == [["new"], ["file", "lock", "new"], ["new"], ["new"]]
    for count, content in ((2, ["edited"] * 2), (1, ["set-up"] * 2), (4, ["set-up"])):
        rewind(str(work.path), joined(pieces[:count], tmp_path))
        assert work.sh("cat file lock || true").split() == content
    apply(str(tmp_path / "fresh"), joined(pieces[:3], tmp_path), carry=False)
    assert setup_files.untouched(Git(str(tmp_path / "fresh"))) == {"file", "lock"}


def test_layers_add_up_to_the_last_set_of_files(tmp_path):
    chance, folder, stack, digests = random.Random(0), tmp_path / "files", layers.Stack(str(tmp_path)), {}
    folder.mkdir()
    for _ in range(60):
        path, data = folder / chance.choice("abc"), chance.randbytes(chance.choice([0, 1, 5000]))
        earlier = path.read_bytes() if path.exists() else b""
        grows = chance.random() < 0.5
        path.write_bytes(earlier + data if grows else data)
        if chance.random() < 0.2:
            path.unlink()
        digests = layers.write({"top": str(folder)}, digests, layer := io.BytesIO())
        assert layer.tell() < len(data) + 200
        stack.add(io.BytesIO(layer.getvalue()))
        with tarfile.open(fileobj=(whole := io.BytesIO()), mode="w") as archive:
            stack.add_to(archive)
        with tarfile.open(fileobj=io.BytesIO(whole.getvalue())) as archive:
            held = {each.name: archive.extractfile(each).read() for each in archive if each.isfile()}
        assert held == {f"top/{path.name}": path.read_bytes() for path in folder.iterdir()}
    shutil.rmtree(folder)
    for damaged in (b"[", b'["new",33188,5,0,""]\n', b'["new",33188,0,9,""]\nshort', b"[1,2,3,4,5]\n"):
        with pytest.raises(Invalid):
            stack.add(io.BytesIO(damaged))
