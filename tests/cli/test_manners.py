"""The CLI as a person expects it."""

import json
import os
import pty
import re
import subprocess
import sys

import pytest

from sandboxd import cli
from sandboxd.cli import dispatch
from scripts import reference
from tests.cli.lines import parse_line
from tests.support.docker import free_port
from tests.support.server import SANDBOXD

HOSTILE = "\x1b]0;owned\x07\x1b[2Jplain\x9b"
COMMANDS = list(reference.all_commands())


@pytest.mark.parametrize(("words", "module"), COMMANDS, ids=[" ".join(words[1:]) for words, _ in COMMANDS])
def test_each_command_has_an_example_that_parses(words, module):
    parser = dispatch.parser_for(module, words)
    assert "--json" in parser.format_help()
    examples = [line for line in module.__doc__.partition("Example:\n")[2].splitlines() if " ".join(words) in line]
    assert examples
    for example in examples:
        parse_line(example[example.index(" ".join(words)) :])


def test_a_mistyped_command_or_value_is_named(capsys):
    assert cli.main(["thread", "spwan"]) == 2
    assert "did you mean 'spawn'" in capsys.readouterr().err
    assert cli.main(["thread", "spawn", "--budget", "free", "--json"]) == 2
    assert "--budget: 'free'" in json.loads(capsys.readouterr().err)["detail"]


def test_no_server_is_one_line_with_the_fix(server):
    done = server.cli("thread", "list", env={"SANDBOXD_URL": f"http://127.0.0.1:{free_port()}"})
    assert done.returncode == 4 and done.stderr.count("\n") == 1 and "sandboxd serve" in done.stderr


def test_errors_have_their_own_exit_codes_and_json(server):
    assert server.cli("thread", "show", "th-nothing/?#").returncode == 3
    assert server.cli("thread", "list", token="wrong").returncode == 3
    invalid = server.cli("--json", "thread", "spawn", "--provider", "cluade", "--prompt", "x")
    assert (invalid.returncode, invalid.stdout, json.loads(invalid.stderr)["code"]) == (2, "", "unknown_provider")


def test_prompts_come_from_files_standard_input_and_words_that_start_with_a_dash(server, spawn, tmp_path):
    file = tmp_path / "task.md"
    file.write_bytes("\ufeffecho €\r\necho two\r\n".encode())
    assert spawn("--prompt-file", file, "--wait").stdout == "€\ntwo\n"
    assert spawn("--prompt", "-", "--wait", input="echo piped").stdout == "piped\n"
    id = spawn("--prompt=--version", "--title=-x").stdout.strip()
    server.cli("thread", "tell", id, "--force is wrong")
    server.cli("thread", "tell", id, "- one\n- two")
    server.cli("thread", "tell", id, "--", "--json")
    sent = [event["text"] for event in server.events(id, "message")]
    assert sent == ["--version", "--force is wrong", "- one\n- two", "--json"]

    file.write_text("echo wide", encoding="utf-16")
    for bad, cause in [(file, "not UTF-8"), (tmp_path / "missing", "No such file")]:
        refused = spawn("--prompt-file", bad)
        assert refused.returncode == 2 and cause in refused.stderr


def on_terminal(env, *args):
    ours, theirs = pty.openpty()
    process = subprocess.Popen(
        [SANDBOXD, *args], env={"TERM": "xterm", **env}, cwd=env["HOME"], stdout=theirs, stderr=theirs
    )
    os.close(theirs)
    shown = b""
    with open(ours, "rb", buffering=0) as screen:
        try:
            while chunk := screen.read(65536):
                shown += chunk
        except OSError:
            pass  # Linux reports the other end's close as an error.
    assert process.wait() == 0, shown
    return shown.decode()


@pytest.mark.parametrize(
    ("line", "flag"),
    [
        (["run", "--dry-run"], "--dry-run"),
        (["run", "--provider", "shell", "--titel=a b"], "--titel"),
        (["run", "Fix it", "-y"], "-y"),
        (["run", "\N{EM DASH}help"], "\N{EM DASH}help"),
        (["thread", "tell", "ID", "--wait"], "--wait"),
        (["thread", "tell", "--wait", "ID"], "--wait"),
        (["thread", "ask", "--no_wait"], "--no_wait"),
        (["thread", "spawn", "--parent", "ID", "--prompt", "--dry-run"], "--dry-run"),
        (["run", "Fix it", "--title", "-n"], "-n"),
    ],
)
def test_an_unknown_option_is_never_sent_as_text(server, parent, line, flag):
    before = server.events(parent, "message")
    done = server.cli(*(parent if word == "ID" else word for word in line))
    assert done.returncode == 2 and f"unknown option {flag};" in done.stderr
    assert server.events(parent, "message") == before


def test_an_agent_cannot_send_control_sequences_and_no_color_is_honoured(server, parent, cli_env):
    thread = server.run(f"printf %s '{HOSTILE}'", parent_id=parent, title=HOSTILE)
    for command in ("output", "logs", "wait", "show", "tree"):
        shown = on_terminal({**cli_env, "NO_COLOR": "1"}, "thread", command, thread["id"])
        assert "plain" in shown and not {"\x1b", "\x07", "\x9b"} & set(shown), command
    coloured = on_terminal(cli_env, "thread", "list", "--parent", parent)
    assert "\x1b[32mcompleted" in coloured and "\x1b[2J" not in coloured
    assert json.loads(server.cli("thread", "output", thread["id"], "--json").stdout)["text"] == HOSTILE


def test_a_closed_pipe_is_quiet(server, parent, start_cli):
    reader = start_cli("thread", "logs", server.run("seq 200000", parent_id=parent)["id"])
    assert reader.stdout.readline()
    reader.stdout.close()
    assert (reader.wait(), reader.stderr.read()) == (141, "")


def test_run_draws_a_live_line_for_each_child_and_prints_the_report(server, checkout, cli_env):
    refused = server.cli("run", "true", "--provider", "shell", cwd=checkout)
    assert refused.returncode == 3 and "project add" in refused.stderr
    task = "sandboxd thread spawn --provider shell --title helper --prompt 'sleep 0.3' >/dev/null 2>&1; echo $((6*7))"
    shown = on_terminal(cli_env, "run", task, "--provider", "shell", "--title", "[bold]lead")
    last_drawn = shown[shown.rindex("[bold]lead") :]
    server.archive(re.search(r"th-\w+", shown)[0])
    assert "completed" in last_drawn and "helper" in last_drawn and "42\r\n" in last_drawn


def test_the_commands_that_agents_call_load_nothing_heavy(server, parent, cli_env):
    heavy = {"typing", "dataclasses", "http.client", "asyncio", "shutil", "pathlib", "subprocess", "urllib.parse"}
    program = "import sys; from sandboxd.cli import main; assert not main(); print(*sys.modules)"
    for command in (["list"], ["spawn", "--provider", "shell", "--prompt", "true"]):
        argv = [sys.executable, "-S", "-c", program, "thread", *command]
        env = {**cli_env, "SANDBOXD_TOKEN": server.token_of(parent), "SANDBOXD_THREAD_ID": parent}
        loaded = subprocess.run(
            argv, env=env, cwd=reference.DOCS.parent, capture_output=True, text=True, check=True
        ).stdout.splitlines()[-1]
        assert "sandboxd.client" in loaded and not heavy & set(loaded.split())
