"""macOS and Windows take `Fix-x` and `fix-x` for one file, so no two names that we write may differ only by case."""

from collections import Counter

from tests.workspaces.rig import completed, inside


def clashes(folder):
    names = Counter(str(path).casefold() for path in folder.rglob("*"))
    return [name for name, count in names.items() if count > 1]


def test_branches_that_differ_only_by_case_are_mirrored_and_pulled(server, project, clone, clones, repo):
    refs = ["heads/Fix-x", "heads/fix-x", "heads/Team/a", "heads/team/b", "heads/TEAM", "tags/V1", "tags/v1"]
    commit = "git switch -qd main; echo {0} > README; git commit -qam {0}; git rev-parse @"
    clone.sh("git push -q origin " + " ".join(f"{clone.sh(commit.format(ref))}:refs/{ref}" for ref in refs))
    thread = completed(server, "cat README", project=project, ref="fix-x")
    assert thread["text"] == "heads/fix-x\n"
    clone.sh("git push -qf origin :Fix-x @:refs/heads/team/b")
    listed = "git ls-remote --heads --tags origin"
    assert inside(server, thread, f"git fetch -q --prune; {listed}") == clone.sh(listed)
    assert not clashes(server.data_dir)

    names = ["Idea", "idea", "Part/a", "part/b", "PART", "other"]
    inside(server, thread, "".join(f"git branch {name} $(git commit-tree -m {name} @^{{tree}})\n" for name in names))
    other = clones(repo)
    for _ in range(2):
        branch = other.ok(server, "thread", "pull", thread["id"])
        subjects = other.sh(
            f"git for-each-ref --format='%(subject)' 'refs/heads/{branch}--*' 'refs/heads/{branch}--*/*'"
        )
        assert sorted(subjects.split()) == sorted(names) and not clashes(other.path / ".git/refs")
    assert other.sh(f"git log -1 --format=%s {branch}--other") == "other"
