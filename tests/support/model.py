"""The scripted model, as fixtures."""

import pytest

from sandboxd.scripted import ScriptedModel

KEYS = {name: f"sk-real-{name}-5f1c9e7a" for name in ("anthropic", "openai", "openrouter")}
KEY_ENV = {f"{name.upper()}_API_KEY": key for name, key in KEYS.items()}


def upstreams(model):
    """The `[upstreams]` of a server whose models are all scripted. Its environment needs KEY_ENV."""
    paths = {"anthropic": "", "openai": "/v1", "openrouter": "/api/v1"}
    return {name: {"base_url": model.url + paths[name], "api_key_env": f"{name.upper()}_API_KEY"} for name in KEYS}


@pytest.fixture(scope="session")
def session_model():
    with ScriptedModel() as model:
        yield model


@pytest.fixture
def model(session_model):
    """The session's scripted model, with no rules and no requests so far."""
    session_model.requests.clear()
    yield session_model
    session_model.rules.clear()
