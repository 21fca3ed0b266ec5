import os

import pytest

from tests.gateway.rig import Rig
from tests.support.model import KEY_ENV


@pytest.fixture
def environment(monkeypatch):
    """Fake keys, and none of this machine's proxies."""
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    for name, key in KEY_ENV.items():
        monkeypatch.setenv(name, key)


@pytest.fixture
async def rig(environment):
    async with Rig() as rig:
        yield rig
