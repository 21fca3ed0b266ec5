"""An override changes one line of one file."""

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from sandboxd.agents import DirectoryFiles, Layer, Roster, frontmatter
from sandboxd.errors import Problem

BLOCKS = [
    ["name: scout"],
    ["# model: commented/out"],
    [""],
    ["   "],
    ["description: |+", "  model: in a block", "  ---", "", "  ünïcode 🙂", ""],
    ["metadata:", "  model: nested", "  thinking: nested  # note"],
    ["tools:", "- read", "- shell"],
    ['note: "two', '  model: lines"'],
    ["color:   blue   # trailing"],
]
BODY = st.lists(st.sampled_from(["---", "model: in the body", "", "thinking: x"]) | st.text(max_size=20), max_size=5)
VALUES = st.sampled_from(["anthropic/claude-sonnet-4-6", "openrouter/a/b:free", "off", "a: b #c", "x\ny", "é"])


@st.composite
def files(draw):
    blocks = draw(st.lists(st.sampled_from(range(len(BLOCKS))), unique=True))
    lines = ["---", *(line for index in blocks for line in BLOCKS[index]), draw(st.sampled_from(["---", "--- "]))]
    lines = [*draw(st.sampled_from([[], [""]])), *lines, *draw(BODY)]
    newline = draw(st.sampled_from([st.just("\n"), st.just("\r\n"), st.sampled_from(["\n", "\r\n"])]))
    text = "".join(line + draw(newline) for line in lines[:-1]) + lines[-1] + draw(st.just("") | newline)
    return (draw(st.sampled_from(["", "\ufeff"])) + text).encode()


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(files(), st.sampled_from(["model", "thinking"]), VALUES, VALUES)
def test_set_then_reset_gives_back_the_exact_bytes(original, field, first, second):
    changed = frontmatter.edit(frontmatter.edit(original, field, first), field, second)

    document = frontmatter.parse(changed)
    assert yaml.load(document.text[document.start : document.end], yaml.BaseLoader)[field] == second
    assert len(changed.split(b"\n")) == len(original.split(b"\n")) + 1
    assert frontmatter.edit(changed, field, None) == original


@pytest.mark.parametrize(
    ("line", "changed"),
    [
        ("model: old  # why\r\n", "model: a/b  # why\r\n"),
        ("'Model' :   \"old\"\r\n", "'Model' :   a/b\r\n"),
        ("model:\r\n", "model: a/b\r\n"),
        ("model: >-\r\n  old\r\n", "model: a/b\r\n"),
    ],
)
def test_an_existing_line_keeps_its_place_and_comment(line, changed):
    template = "\ufeff---\r\n{}\r\n# next\r\nname: scout\r\n---\r\nmodel: body"
    assert frontmatter.edit(template.format(line).encode(), "model", "a/b") == template.format(changed).encode()
    assert frontmatter.edit(template.format(line).encode(), "model", None) == template.format("").encode()


@pytest.mark.parametrize("front", ["{name: scout, model: old}", "model: &m old\nnote: *m"])
def test_an_edit_that_would_harm_another_field_is_refused(front):
    with pytest.raises(Problem, match="without changing other fields"):
        frontmatter.edit(f"---\n{front}\n---\n".encode(), "model", None)


def roster(folder):
    return Roster([Layer("global", DirectoryFiles(folder))])


def test_a_new_override_inherits_the_rest_and_reset_keeps_the_file(tmp_path):
    folder, bundled = tmp_path / "agents", Roster().get("reviewer")
    assert roster(folder).override("reviewer", "model", None) == bundled
    assert not folder.exists()

    changed = roster(folder).override("reviewer", "reasoning", "off")
    assert (changed.kind, changed.thinking, changed.read_only, changed.body) == (
        "overridden",
        "off",
        True,
        bundled.body,
    )

    restored = roster(folder).override("reviewer", "reasoning", None)
    assert (restored.kind, restored.thinking) == ("bundled", "high")
    assert (folder / "reviewer.md").read_bytes() == b"---\nname: reviewer\n---\n"


def test_the_file_is_found_by_the_name_inside_it(tmp_path):
    other, mine = b"---\nname: other\n---\nBody", tmp_path / "mine.md"
    (tmp_path / "scout.md").write_bytes(other)
    mine.write_text("---\nname: worker\n---\n")
    for name in ("scout", "worker"):
        roster(tmp_path).override(name, "model", "a/b")
    assert (tmp_path / "scout.md").read_bytes() == other
    assert (tmp_path / "scout-2.md").read_text() == "---\nname: scout\nmodel: a/b\n---\n"
    assert mine.read_text() == "---\nname: worker\nmodel: a/b\n---\n"


def test_a_linked_file_stays_a_link_with_its_mode(tmp_path):
    target = tmp_path / "dotfile"
    target.write_text("---\n---\n")
    target.chmod(0o640)
    (tmp_path / "scout.md").symlink_to(target)
    roster(tmp_path).override("scout", "model", "a/b")
    assert (target.read_text(), target.stat().st_mode & 0o777) == ("---\nmodel: a/b\n---\n", 0o640)


@pytest.mark.parametrize(
    ("name", "field", "value", "message"),
    [
        ("mine", "model", "a/b", r"no bundled default to override; edit .*mine\.md"),
        ("../scout", "model", "a/b", "did you mean 'scout'"),
        ("scout", "tools", "edit", "`model` or `reasoning`"),
        ("scout", "reasoning", "huge", "off, minimal, low, medium, high, xhigh, max"),
    ],
)
def test_a_refused_override_writes_nothing(tmp_path, name, field, value, message):
    (tmp_path / "mine.md").write_text("---\n---\nBody")
    with pytest.raises(Problem, match=message):
        roster(tmp_path).override(name, field, value)
    assert [file.name for file in tmp_path.iterdir()] == ["mine.md"]


def test_adding_a_skill_again_replaces_all_of_it(tmp_path):
    first = {"skills/SQL/SKILL.md": b"One", "skills/SQL/old/c++ (1).md": b"Old", "skills/sql2/SKILL.md": b"Other"}
    roster(tmp_path).add(first | {"dba.md": b"---\nskills: sql, sql2\n---\n"})
    (tmp_path / "skills/SQL/.git").write_text("someone's")
    (now := roster(tmp_path)).add({"skills/sql/SKILL.md": b"Two"})
    assert now.skills(now.get("dba")) == {"sql": {"SKILL.md": "Two"}, "sql2": {"SKILL.md": "Other"}}
    assert (tmp_path / "skills/SQL/.git").exists()


def test_a_null_field_is_left_out(tmp_path):
    fields = "".join(f"{key}: null\n" for key in ("name", "model", "thinking", "tools", "skills", "read_only"))
    (tmp_path / "implementer.md").write_text(f"---\n{fields}delegates: ~\n---\n")
    agent = roster(tmp_path).get("implementer")
    assert (agent.kind, agent.skills, agent.delegates) == ("bundled", (), ("scout", "reviewer"))


def test_an_upload_replaces_by_name_and_is_all_or_nothing(tmp_path):
    good = {"x.md": b"---\nname: dba\n---\nOne", "skills/sql/SKILL.md": b"Joins"}
    for bad in (
        {"y.md": b"No frontmatter"},
        {"../z.md": b"---\n---\n"},
        {"skills/sql/../../z": b""},
        {"skills/a/b": b""},
    ):
        with pytest.raises(Problem):
            roster(tmp_path / "agents").add(good | bad)
        assert not list(tmp_path.iterdir())
    assert roster(tmp_path).add(good) == roster(tmp_path).add({"DBA.md": b"---\n---\nTwo"}) == ["dba"]
    assert roster(tmp_path).get("dba").body == "Two"
    roster(tmp_path).remove("dba")
    assert DirectoryFiles(tmp_path).list() == ["skills/sql/SKILL.md"]
