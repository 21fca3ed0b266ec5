"""`connect`, with the real harnesses outside any sandbox."""

import json
import re
import tomllib

import pytest

from sandboxd.scripted import Run, Say
from tests.cli import outside
from tests.support.server import SANDBOXD, eventually

THEIRS = {
    "claude": {
        ".claude.json": json.dumps({"mcpServers": {"other": {"command": "x", "env": {"KEY": "s3cret"}}}}, indent=2)
        + "\n",
        ".claude/settings.json": json.dumps(
            {"hooks": {"Stop": [{"hooks": [{"command": "é"}]}]}}, indent=2, ensure_ascii=False
        )
        + "\n",
    },
    "codex": {
        ".codex/config.toml": '# Mine.\r\nmodel = "x"  # why\r\n\r\n[mcp_servers.other]\r\ncommand = "s3cret"\r\n',
        ".codex/AGENTS.md": "Be brief.",
    },
    "pi": {".pi/agent/AGENTS.md": "Be brief.\n"},
}


def contents(home):
    return {str(path.relative_to(home)): path.read_bytes().decode() for path in home.rglob("*") if path.is_file()}


@pytest.mark.parametrize("harness", THEIRS)
def test_it_shows_its_changes_keeps_the_rest_and_can_be_undone(server, tmp_path, harness):
    for name, text in THEIRS[harness].items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(text.encode())

    def connect(*args):
        return server.cli("connect", harness, *args, env={"HOME": str(tmp_path)})

    unasked = connect()
    assert unasked.returncode == 2 and '"mcp"' in unasked.stdout and "s3cret" not in unasked.stdout
    assert contents(tmp_path) == THEIRS[harness]
    assert connect("--yes").returncode == 0
    assert server.token not in str(contents(tmp_path))
    if harness == "codex":
        assert list(tomllib.loads(contents(tmp_path)[".codex/config.toml"])["mcp_servers"]) == ["other", "sandboxd"]
    assert json.loads(connect("--json").stdout) == {"changes": {}, "applied": False}
    assert connect("--remove", "--yes").returncode == 0
    assert {name: text.rstrip() for name, text in contents(tmp_path).items()} == {
        name: text.rstrip() for name, text in THEIRS[harness].items()
    }


def test_a_file_that_it_cannot_read_is_left_alone(server, tmp_path):
    (tmp_path / ".claude").mkdir()
    (tmp_path / ".claude/settings.json").write_text('{"hooks": ')
    done = server.cli("connect", "claude", "--yes", env={"HOME": str(tmp_path)})
    assert done.returncode == 2 and "settings.json" in done.stderr
    assert contents(tmp_path) == {".claude/settings.json": '{"hooks": '}


@pytest.mark.parametrize("harness", THEIRS)
def test_each_conversation_of_a_real_harness_has_a_root_that_its_tools_shell_hooks_and_resume_share(
    server, model, harness_bin, checkout, tmp_path, harness
):
    env = {"PATH": server.base_env["PATH"], **outside.prepare(tmp_path / "home", model)}
    person = {**env, "SANDBOXD_URL": "", "SANDBOXD_TOKEN": ""}
    assert server.cli("login", server.url, env=person, input=server.token).returncode == 0
    assert server.cli("connect", harness, "--yes", env=person).returncode == 0
    server.cli("project", "add", "--name", f"connect-{harness}", cwd=checkout)
    children = {}

    def child_in(text, name):
        if name not in children:
            children[name] = server.thread(re.search(r"th-\w+", text)[0])
        return children[name]

    def play(request):
        results = [message.text for message in request.messages if message.role == "tool"]
        if "Another conversation." in request.text:
            if not results:
                return outside.tool(harness, "spawn", provider="shell", slug="review", prompt="sleep 600")
            child_in(results[0], "other")
            return Say("Started.")
        if not results:
            prompt = "echo $(cat README)-$((6*7))"
            return outside.tool(harness, "spawn", provider="shell", slug="review", prompt=prompt)
        if len(results) == 1:
            return outside.tool(harness, "wait", ids=[child_in(results[0], "by tool")["id"]])
        if len(results) == 2:
            return Run(f"{SANDBOXD} thread spawn --parent-self --provider shell")
        if server.thread(late := child_in(results[2], "by shell"))["turn"] == 0:  # It ends just as the agent does.
            server.tell(late, "echo at-the-end")
            server.wait(late)
        if "Resumed." in request.text and len(results) == 3:
            return outside.tool(harness, "list")
        return Say(f"{results[1]} {results[-1]} {'and a late notice' * ('at-the-end' in request.text)}")

    model.rules.append(play)
    outside.ask(harness_bin / harness, "Another conversation.", env, checkout)
    other_root = children["other"]["parent_id"]
    server.wait(server.spawn("echo not-yours", parent_id=other_root))

    answer = outside.ask(harness_bin / harness, "Delegate this.", env, checkout)
    assert "pushed-42" in answer and "and a late notice" in answer, answer
    assert "sees none of this conversation" in model.wait("Delegate this.").text
    root = children["by tool"]["parent_id"]
    assert root == children["by shell"]["parent_id"] != other_root

    server.tell(children["by tool"], "echo by-hook")
    server.wait(children["by tool"])
    listed = outside.ask(harness_bin / harness, "Resumed.", env, checkout, resume=True)
    assert "<child_words>\nby-hook" in model.wait("Resumed.").text
    assert children["by shell"]["id"] in listed and children["other"]["id"] not in listed
    assert "not-yours" not in model.requests[-1].text and server.thread(other_root)["unread"] == 1
    eventually(lambda: server.thread(root)["unread"] == 0)
    for one in (root, other_root):
        server.archive(one)
