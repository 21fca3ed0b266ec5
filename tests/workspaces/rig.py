"""A person's clone, and a change that has every kind of file in it."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

IDENTITY = {"name": "Test Üser", "email": "user@example.test"}
FILES = {"README": "one\n", "old": "a file that moves\n" * 9, "tool": "true\n", "gone": "x\n", ".gitignore": "*.log\n"}
CHANGE = r"""
printf '\000\377\r\n%s' {0} > '{0} ü.bin'; printf 'caf\351\r\n' > {0}.txt; ln -s README {0}.link; echo x > {0}.log
"""
CHANGE_TRACKED = "git mv old new; chmod +x tool; rm gone; echo two >> README"
FINGERPRINT = """
export LC_ALL=C
find . -name .git -prune -o -name '*.log' -o -type l -print -exec readlink {} ';' | sort
find . -name .git -prune -o -name '*.log' -o -type f -exec cksum {} + | sort
find . -name .git -prune -o -type f -perm -100 -print | sort
"""


@dataclass
class Clone:
    path: Path
    home: Path

    def sh(self, script):
        env = {"PATH": os.environ["PATH"], "HOME": str(self.home), "GIT_TERMINAL_PROMPT": "0", "LANG": "C.UTF-8"}
        done = subprocess.run(
            ["sh", "-ec", script], cwd=self.path, env=env, capture_output=True, errors="replace", timeout=90
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.strip()

    def cli(self, server, *args):
        return server.cli(*args, cwd=self.path, env={"HOME": str(self.home)})

    def ok(self, server, *args):
        done = self.cli(server, *args)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.strip()


def inside(server, thread, script):
    """What a script that must succeed prints in a thread's sandbox."""
    done = server.exec(thread, f"set -e\n{script}")
    assert done["exit_code"] == 0, done
    return done["stdout"].strip()


def completed(server, script, **body):
    thread = server.run(f"set -e\n{script}", **{"git": IDENTITY, **body})
    assert thread["status"] == "completed", thread
    return thread
