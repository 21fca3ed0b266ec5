"""What the canary's pod runs: probe.py ALLOWED_HOST PORT FORBIDDEN_HOST PORT WORD. Its exit status is the verdict."""

import socket
import sys
import time

ENFORCED, IGNORED, CUT_OFF = 0, 10, 11
# Some network plugins apply a policy a few seconds after its pod has started.
SETTLING_SECONDS = 10
_REACHING_SECONDS = 30


def reaches(host: str, port: str, word: str = "") -> bool:
    """Whether this address takes a connection and, if there is a `word`, answers with it.

    A mesh's proxy accepts any connection, so only the listener's own word shows that it was reached.
    """
    try:
        with socket.create_connection((host, int(port)), timeout=1) as connection:
            return not word or connection.recv(len(word)) == word.encode()
    except OSError:
        return False


def verdict(allowed: list[str], forbidden: list[str]) -> int:
    began = time.monotonic()
    while True:
        # Silence counts only between two answers from the allowed port, or a dead network would pass.
        alive = reaches(*allowed)
        leaked = alive and (reaches(*forbidden) or reaches(*forbidden))
        if alive and not leaked and reaches(*allowed):
            return ENFORCED
        if time.monotonic() - began > (SETTLING_SECONDS if leaked else _REACHING_SECONDS):
            return IGNORED if leaked else CUT_OFF
        time.sleep(0.5)


if __name__ == "__main__":
    sys.exit(verdict(sys.argv[1:3], sys.argv[3:6]))
