"""Definitions as people save them, their layers, skills and policies."""

import pytest

from sandboxd.agents import Definition, DirectoryFiles, Layer, Roster, SnapshotFiles, enforceable
from sandboxd.agents import instructions as built_in
from sandboxd.errors import Problem

CLEAN = """---
name: dba
description: Tunes queries
model: sonnet
thinking: off
tools: read, search, shell
read_only: true
delegates: [scout]
---
Look at plans.

---
Then at indexes.
"""


def layer(scope, files):
    data = {name: text if isinstance(text, bytes) else text.encode() for name, text in files.items()}
    return Layer(scope, SnapshotFiles(data, f"{scope}/"))


def test_the_bundled_agents_run_on_any_key_and_any_harness():
    entries = Roster().entries()
    assert {entry.name: entry.read_only for entry in entries} == {
        **dict.fromkeys(["scout", "researcher", "reviewer"], True),
        **dict.fromkeys(["implementer", "worker"], False),
    }
    for entry in entries:
        assert entry.model is None and entry.description and entry.body
        for provider in ("claude", "codex", "pi", "opencode"):
            enforceable(entry, provider)


@pytest.mark.parametrize(
    ("filename", "text"),
    [
        ("dba.md", CLEAN),
        ("dba.md", "\ufeff" + CLEAN.replace("\n", "\r\n")),
        ("dba.md", CLEAN.replace("\n", "\r")),
        ("dba.md", "\n\n" + CLEAN.replace("---\nname", "---  \n\nname") + "\n\n"),
        ("DBA.MD", CLEAN.replace("name: dba\n", "")),
        ("x.md", CLEAN.replace("name: dba", "Name: DBA").replace("off", "Off").replace("read_only", "Read-Only")),
        ("dba.md", CLEAN.replace("read, search, shell", "Bash, Read, Grep, Glob,").replace("true", "yes\ncolor: red")),
        ("dba.md", CLEAN.replace("read, search, shell", "\n  - read\n  - search\n  - shell")),
    ],
)
def test_files_as_people_save_them(filename, text):
    found = Roster([layer("global", {filename: text})]).get("dba")
    assert (found.description, found.model, found.thinking) == ("Tunes queries", "sonnet", "off")
    assert (found.tools, found.delegates, found.read_only) == (("read", "search", "shell"), ("scout",), True)
    assert (found.body, found.kind) == ("Look at plans.\n\n---\nThen at indexes.", "custom")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Only a body", "no frontmatter"),
        ("---\nmodel: x\n", "never ends"),
        ("---\nmodel: x\n  - a: b: c\n---\n", "line 3 is not valid YAML"),
        ("---\nmodel: x\nModel: y\n---\n", "`model` is given twice"),
        ("---\nreadonly: true\n---\n", "use `read_only`"),
        ("---\ndeny_tools: Bash\n---\n", "use `tools`"),
        ("---\nmcp: a b\n---\n", "not an MCP server or tool"),
        ("---\nread_only: maybe\n---\n", "true or false"),
        ("---\nskills: ../../etc\n---\n", "is not a name"),
        ("---\n- a\n---\n", "`field: value`"),
        ("---\nmodel: \x01\n---\n", "not valid YAML"),
        (CLEAN + "\0", "NUL byte"),
        ("---\nx: " + "[" * 600 + "\n---\n", "not valid YAML"),
        (CLEAN.encode("utf-16"), "save it as UTF-8"),
        (CLEAN + "x" * 300_000, "larger than 256 KiB"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_broken_file_is_named_and_hides_no_other(text, message):
    roster = Roster([layer("global", {"reviewer.md": text, "dba.md": CLEAN, "README.md": "Ours", "._dba.md": b"\xff"})])
    assert [entry.name for entry in roster.entries()] == ["dba", "implementer", "researcher", "scout", "worker"]
    assert [fault.path for fault in roster.faults()] == ["global/reviewer.md"]
    with pytest.raises(Problem, match=f"global/reviewer.md is fixed: .*{message}"):
        roster.get("reviewer")


def test_two_files_of_one_folder_cannot_share_a_name():
    with pytest.raises(Problem, match=r"dba copy\.md beside it also defines"):
        Roster([layer("global", {"dba.md": CLEAN, "dba copy.md": CLEAN})]).get("dba")


def test_each_layer_lies_over_the_last_field_by_field():
    found = Roster(
        [
            layer("global", {"scout.md": "---\nmodel: a/global\nthinking: max\n---\n"}),
            layer("project", {"scout.md": "---\nmodel: a/project\n---\nOur way."}),
            layer("user", {"scout.md": "---\nmodel: inherit\n---\n"}),
        ]
    ).get("Scout")
    assert (found.model, found.thinking, found.body, found.read_only) == (None, "max", "Our way.", True)
    assert [found.origins[name] for name in ("model", "thinking", "body", "tools")] == [
        *("user", "global", "project", "bundled")
    ]


def test_skills_come_whole_from_the_highest_layer_that_has_them(tmp_path):
    (tmp_path / "shared/scripts").mkdir(parents=True)
    (tmp_path / "shared/SKILL.md").write_bytes(b"\xef\xbb\xbfnew")
    (tmp_path / "shared/scripts/run.sh").write_text("true")
    (tmp_path / "shared/.DS_Store").write_bytes(b"\xff")
    (tmp_path / "skills").mkdir()
    (tmp_path / "skills/SQL").symlink_to(tmp_path / "shared")
    files = {"a.md": "---\nskills: sql\n---\n", "b.md": "---\nskills: gone\n---\n", "skills/sql/SKILL.md": "old"}
    roster = Roster([layer("global", files), Layer("user", DirectoryFiles(tmp_path))])

    assert roster.skills(roster.get("a")) == {"sql": {"SKILL.md": "new", "scripts/run.sh": "true"}}
    assert roster.skill_paths(roster.get("a")) == {"sql": f"{tmp_path}/skills/SQL/SKILL.md"}
    assert roster.skill_paths(roster.get("b")) == {"gone": None}
    with pytest.raises(Problem, match=r"add skills/gone/SKILL\.md"):
        roster.skills(roster.get("b"))


@pytest.mark.parametrize(
    ("fields", "refused"),
    [
        ({}, set()),
        ({"tools": ("read", "search"), "read_only": True}, {"codex", "opencode"}),
        ({"tools": ("read", "search", "shell")}, {"codex", "opencode"}),
        ({"tools": ("shell", "edit")}, {"opencode"}),
        ({"skills": ("sql",)}, {"opencode"}),
    ],
)
@pytest.mark.parametrize("provider", ["claude", "codex", "pi", "opencode", "shell"])
def test_a_policy_is_refused_where_it_cannot_be_enforced(fields, refused, provider):
    if provider in {"shell", *refused}:
        with pytest.raises(Problem, match=f"cannot run on {provider}"):
            enforceable(Definition("role", **fields), provider)
    else:
        enforceable(Definition("role", **fields), provider)


def told(provider="claude", role=None, **changes):
    facts = {"can_delegate": True, "is_child": False, "local": False} | changes
    return built_in(provider=provider, role=role and Roster().get(role), **facts)


def test_only_those_who_may_delegate_are_told_how():
    assert "sandboxd thread spawn" in told()
    assert "NAME must be one of: scout." in told(role="researcher")
    for text in (told(can_delegate=False, is_child=True), told(role="reviewer", is_child=True)):
        assert "spawn" not in text and "sandboxd thread ask" in text


def test_instructions_fit_the_place_and_the_harness():
    assert "10 seconds" in told("codex") and "10 seconds" not in told("pi")
    assert "end your turn" in told() and "thread ask" not in told()
    assert "--parent-self" in told(external=True) and "end your turn" not in told(external=True)
    assert "container" not in told(local=True)
    assert told(role="scout").endswith(Roster().get("scout").body)
