from unittest.mock import AsyncMock

import pytest

from sandboxd.config.kubernetes import KubernetesConfig
from sandboxd.errors import Unavailable
from sandboxd.runtimes.kubernetes.pods import Pods


async def test_a_late_pods_warnings_are_named_though_one_has_no_message(monkeypatch):
    async def events(*_, **__):
        yield {"reason": "Silent"}
        yield {"reason": "FailedMount", "message": "the volume is not attached"}

    pods = Pods(KubernetesConfig(control_url="http://sandboxd.example.test"), "one")
    monkeypatch.setattr(pods, "wait", AsyncMock(return_value=None))
    monkeypatch.setattr(pods.api, "items", events)
    with pytest.raises(Unavailable, match=r"seconds: the volume is not attached$"):
        await pods.started("late", bool)
