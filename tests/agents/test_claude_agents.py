"""Agent files that were written for Claude Code, and a repository's own configuration from end to end."""

import subprocess
import uuid

import pytest

from sandboxd.agents import Roster
from sandboxd.errors import Problem
from sandboxd.scripted import PNG, Run, Say, script
from tests.agents.test_definitions import layer
from tests.harnesses.test_repository_config import git, hooks, put, skill

ALL = ("read", "search", "shell", "edit")


def file(fields, name="audit", body="Audit."):
    return f"---\nname: {name}\ndescription: For audits. Triggers on: review\\nand more\n{fields}\n---\n{body}"


@pytest.mark.parametrize("scope", ["repository", "user"])
@pytest.mark.parametrize(
    ("fields", "expected", "note"),
    [
        (
            "tools: Read, WebFetch, MultiEdit, mcp__pictures__draw",
            {"tools": ("read",), "mcp": ("pictures/draw",), "read_only": True},
            "left out: WebFetch, MultiEdit",
        ),
        ("tools: Read Write MultiEdit mcp__Docs__*", {"tools": ("read", "edit"), "mcp": ("Docs",)}, None),
        ("tools:\n\t- Bash(git log:*)\n\t- Agent(a, B)", {"tools": ("shell",), "delegates": ("a", "b")}, "whole tool"),
        ("tools: [Read, Bash]", {"tools": ("read", "shell"), "mcp": ()}, None),
        ("tools: *\ncolor: #fff\nuser: a\nuser: b", {"tools": None, "mcp": None}, None),
        ("disallowedTools: Write, Task", {"tools": ALL[:3], "mcp": None, "delegates": ()}, None),
        ("tools: mcp__a, mcp__b__x\ndisallowedTools: mcp__a__drop", {"mcp": ("b/x",)}, "only these: b/x"),
        ("permissionMode: plan\neffort: high", {"read_only": True, "thinking": "high"}, None),
        ("permissionMode: bypassPermissions\nmaxTurns: 3", {"read_only": False}, "`maxTurns` is ignored"),
    ],
)
def test_a_file_reads_as_in_claude_code(scope, fields, expected, note):
    for text in (file(fields), "\ufeff" + file(fields).replace("\n", "\r\n"), file(fields).replace(" ", "\xa0")):
        found = Roster([layer(scope, {"x.md": text})]).get("audit")
        assert {name: getattr(found, name) for name in expected} == expected
        assert found.description == "For audits. Triggers on: review and more"
        assert [note in each for each in found.notes] == ([True] if note else [])


def test_our_definitions_win_over_the_repositorys():
    theirs = {
        "team/reviewer.md": file("tools: Read, Write, Task\nread_only: false\ncheck: make", "reviewer", "Our way."),
        "dba.md": file("model: opus", "dba"),
        "worker.md": "Notes, and no agent.",
        "c.md": file("skills: plugin:tidy", "C++ Pro"),
        "notes.md": "---\nname: notes\n---\n",
    }
    roster = Roster([layer("repository", theirs), layer("global", {"dba.md": "---\n---\nOurs."})])
    reviewer = roster.get("reviewer")
    assert (reviewer.body, reviewer.tools, reviewer.read_only, reviewer.check) == ("Our way.", ("read",), True, None)
    assert (roster.get("dba").model, roster.get("worker").kind) == (None, "bundled")
    assert (roster.get("c- pro").checkout_skills, roster.get("c- pro").skills) == (("tidy",), ())
    assert [fault.name for fault in roster.faults()] == ["notes", "worker"]
    assert {"worker", "notes"} & {entry.name for entry in roster.entries()} == {"worker"}
    with pytest.raises(Problem, match="a `name` and a `description`"):
        roster.get("notes")


def test_a_layer_that_lists_a_way_to_write_can_write():
    def scout(fields):
        return Roster([layer("user", {"scout.md": f"---\n{fields}\n---\n"})]).get("scout")

    assert not scout("tools: read, write").read_only
    assert scout("tools: read, shell").read_only and not scout("tools: read, shell").notes
    for fields in ("tools: read, write\nread_only: true", "tools: all"):
        assert scout(fields).read_only and "read-only whatever its tools" in scout(fields).notes[0]


def test_a_repositorys_agents_and_skills_reach_a_sandbox_until_the_project_says_no(server, model, tmp_path):
    repo, name = tmp_path / "repo", f"configured-{uuid.uuid4().hex[:8]}"
    files = {
        ".claude/agents/team/audit.md": file(
            "model: opus\nskills: ship\ntools: Bash, Write, WebFetch", body="AUDITING"
        ),
        ".claude/agents/reviewer.md": file("tools: Bash, Write\npermissionMode: acceptEdits", "reviewer", "OUR-WAY"),
        ".claude/settings.json": {"permissions": {"allow": ["Write"]}, "hooks": hooks("touch hooked; echo HOOKED")},
        ".claude/skills/ship/SKILL.md": skill("ship", "SHIPPING"),
        ".sandboxd/agents/painter.md": "---\nskills: paint\n---\nPaint.",
        ".sandboxd/agents/skills/paint/SKILL.md": skill("paint", "PAINTING"),
        ".sandboxd/agents/skills/paint/big.xsd": "x" * 1_200_000,
    }
    put(repo, files)
    (repo / ".sandboxd/agents/skills/paint/a.png").write_bytes(PNG)
    for step in (["init", "-qb", "main"], ["add", "."], ["commit", "-qm", "one"]):
        git(repo, *step)
    project = server.post("/projects", name=name, repo=repo.as_uri())["id"]

    audit = server.run("hello", provider="codex", agent="audit", project=project)
    assert audit["status"] == "completed"
    assert all(text in model.requests[-1].text for text in ("AUDITING", "load these skills: ship", "- ship:"))
    log = server.cli("thread", "logs", audit["id"]).stdout
    assert "Loaded from the repository: .claude/skills/ship" in log and "left out: WebFetch" in log

    review = server.run(script(Run("touch ran")), provider="claude", agent="reviewer", parent_id=audit["id"])
    assert review["status"] == "completed" and all(word in model.requests[-1].text for word in ("OUR-WAY", "HOOKED"))
    assert server.exec(audit["sandbox_id"], "git status --short")["stdout"] == ""

    server.cli("project", "set", name, "--no-agent-config")
    assert server.refused("POST", "/threads", agent="audit", project=project)["code"] == "unknown_agent"
    sums = Run("cd /sandbox/homes/$SANDBOXD_THREAD_ID/state/*/role-skills/paint && cksum a.png big.xsd")
    painter = server.run(script(sums, Say("ok")), provider="pi", agent="painter", parent_id=audit["id"])
    expected = subprocess.check_output(["cksum", "a.png", "big.xsd"], cwd=repo / ".sandboxd/agents/skills/paint")
    assert expected.decode().strip() in model.requests[-1].news and "SHIPPING" not in model.requests[-1].text
    assert "turned" in server.events(painter, "harness.configured")[0]["skipped"][0]
    server.archive(audit)
    server.delete(f"/projects/{project}")
