"""Where scripts/test-packages puts what it fetches."""

import os
from pathlib import Path

import pytest


def fetched(pattern, target):
    tools = Path(os.environ.get("SANDBOXD_DEV_DIR") or f"/var/tmp/sandboxd-dev-{os.getuid()}") / "tools"
    return next(tools.glob(pattern), None) or pytest.fail(
        f"{tools} has no {pattern}; run `make {target}`", pytrace=False
    )
