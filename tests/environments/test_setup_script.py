"""Which lines of a set-up command fail it."""

import os
import subprocess
from importlib.resources import files

import pytest

from sandboxd.workspaces.setup import with_checked_lines

WRAPPER = files("sandboxd.workspaces").joinpath("setup.bash").read_text()


def run(shell, command, folder):
    env = {"PATH": os.environ["PATH"], "SANDBOXD_EXPORTS": str(folder / "exported")}
    argv = [shell, "-c", WRAPPER, "setup", with_checked_lines(command)]
    done = subprocess.run(argv, cwd=folder, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    return done.returncode, done.stdout


@pytest.mark.parametrize(
    ("command", "result"),
    [
        ("sh -c 'exit 3' && echo built\necho unreached", (3, "")),
        ("echo one\n  false &&\n  echo built # why\n\necho unreached", (1, "one\n")),
        ("false \\\n  && echo built\necho unreached", (1, "")),
        ("true && export A=kept\n# note\necho $A", (0, "kept\n")),
        ("false && echo built || echo handled\necho on", (0, "handled\non\n")),
        ("[ -f absent ] && echo found\ncommand -v absent && absent\necho on", (0, "on\n")),
        ("for name in a; do\n  test -f $name && echo found\ndone\necho on", (0, "on\n")),
        ("set +e\nfalse && echo built\necho $?", (0, "1\n")),
        ("true && cat <<END\na && b\nc\nEND\necho 'd && e\nf'", (0, "a && b\nc\nd && e\nf\n")),
    ],
)
def test_a_failed_line_ends_set_up_unless_it_only_asked(command, result, tmp_path):
    assert run("bash", command, tmp_path) == result


def test_an_image_with_no_bash_runs_the_script_as_it_is(tmp_path):
    assert run("sh", "true && cat <<END\na && b\nc\nEND\nfalse\necho unreached", tmp_path) == (1, "a && b\nc\n")
