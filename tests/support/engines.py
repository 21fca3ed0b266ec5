"""The engines of scripts/other-engine, for tests marked `engines`."""

import contextlib
import os

import pytest

from sandboxd import images
from tests.support.cluster import ROOT, run

SETTINGS = {"gvisor": {"docker_runtime": "runsc"}, "podman": {}}
"""Each engine's `[sandbox]` settings."""


@contextlib.contextmanager
def other_engine(name, *more_images):
    """Within this the engine runs, and is the one that clients and servers find. Gives its settings."""
    script = ROOT / "scripts/other-engine"
    try:
        address = run(script, "up", name, images.default_tag("default"), *more_images).strip()
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("DOCKER_HOST", address)
            yield SETTINGS[name]
    finally:
        if not os.environ.get("SANDBOXD_KEEP_ENGINES"):
            run(script, "down", name)
