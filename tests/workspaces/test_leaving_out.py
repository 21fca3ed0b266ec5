"""Carried files are found in, and left out of, seeded histories with merges, moves and awkward names."""

import random
import shlex

import pytest

from sandboxd.workspaces.git import Git
from sandboxd.workspaces.publish import carried
from sandboxd.workspaces.publish.carried import Hold, Holds
from sandboxd.workspaces.publish.outgoing import Outgoing
from tests.workspaces.rig import Clone

NAMES = [":colon", "two\nlines", "tab\tü", "deep/er/file", "*", "0" * 40]


@pytest.mark.parametrize("seed", range(4))
async def test_only_the_carried_files_are_left_out(seed, clones, tmp_path):
    chance, here = random.Random(seed), Clone(tmp_path / "repository", tmp_path / "home")
    here.path.mkdir()
    note, *own = map(shlex.quote, names := chance.sample(NAMES, len(NAMES)))
    head, state = here.sh(f"""
        git init -qb main; mkdir -p deep/er; echo one > README; git add .; git commit -qm One; git rev-parse @
        echo private > ./{note}; echo private >> README; git add .; git commit-tree -m All -p @ $(git write-tree)
        git reset -q
    """).split()
    steps = [f"echo own > ./{name}; git add {chance.choice(['-A', '-u'])}" for name in own[:3]]
    steps.append("git merge -q --no-ff --no-commit -s ours $(git commit-tree -m Side -p main^ @^{tree})")
    chance.shuffle(steps)
    steps.append(
        chance.choice(["true", f"mv ./{note} moved", f"git add -A; git commit -qm Add --allow-empty; rm ./{note}"])
    )
    commit = "git commit -q --allow-empty -m Step"
    script = "".join(f"{step}\n{commit}\n".replace("git merge", "git reset -q; git merge") for step in steps)
    tip = here.sh(f"{commit}\n{script}git add -A; {commit}; git rev-parse @").split()[-1]

    git, repository = Git(tmp_path / "server"), here.path / ".git"
    holds = Holds([Hold(await carried.read(git, repository, head, [state]), personal=True, received=True)])
    outgoing = Outgoing(git, repository, tip, [head])
    assert "README" in (held := await holds.paths(outgoing)) and set(held) <= {"README", "moved", names[0]}
    left = await holds.leave_out(outgoing)
    assert left == await holds.leave_out(outgoing) and await holds.paths(left) == []
    assert "private" not in here.sh(f"git fsck --strict --no-dangling; git log -p -m {left.tip}")
    files = here.sh(f"git ls-tree -rz --name-only {left.tip}").split("\0")[:-1]
    assert sorted(files) == sorted(["README", *names[1:4]])
