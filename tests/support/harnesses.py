"""The real harnesses on this machine, for adapter tests and local threads."""

import json
import subprocess
import tempfile
from pathlib import Path

import pytest

OPENCODE_CONFIG = (
    '{"model": "gateway/{model}", "small_model": "gateway/title", "permission": "%s", "provider": {"gateway": {'
    '"npm": "@ai-sdk/anthropic", "options": {"baseURL": "{gateway_url}/v1", "apiKey": "{token}"},'
    '"models": {"{model}": {}, "title": {}}}}, "agent": {"title": {"disable": true}}}'
)


def opencode(permission="allow"):
    """opencode as an ACP provider."""
    env = {
        "OPENCODE_CONFIG_CONTENT": OPENCODE_CONFIG % permission,
        "OPENCODE_DISABLE_MODELS_FETCH": "1",
        "OPENCODE_DISABLE_AUTOUPDATE": "1",
    }
    return {"command": ["opencode", "acp"], "env": env}


@pytest.fixture(scope="session")
def harness_bin(opencode_image):
    """A folder for PATH with the image's harnesses. They are copied out once for each build of the image."""
    image = opencode_image

    def docker(*arguments):
        return subprocess.run(["docker", *arguments], check=True, capture_output=True, text=True).stdout.strip()

    folder = Path(tempfile.gettempdir()) / f"sandboxd-harnesses-{docker('inspect', '-f', '{{.Id}}', image)[-12:]}"
    if not folder.exists():
        container = docker("create", image)
        try:
            with tempfile.TemporaryDirectory() as draft:
                docker("cp", f"{container}:/opt/harnesses", draft)
                if not folder.exists():
                    Path(draft, "harnesses").rename(folder)
        finally:
            docker("rm", container)
    return folder / "bin"


def logins(model_url):
    """The files in the HOME of someone whose harnesses are logged in to the scripted model and ask before commands."""
    claude = {
        "env": {
            "ANTHROPIC_BASE_URL": model_url,
            "ANTHROPIC_API_KEY": "my-own-key",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        },
        "permissions": {"defaultMode": "default"},
    }
    codex = f"""\
model_provider = "mine"
approval_policy = "on-request"
sandbox_mode = "danger-full-access"
check_for_update_on_startup = false
analytics.enabled = false
features = {{ plugins = false, apps = false }}
[model_providers.mine]
name = "mine"
base_url = "{model_url}/v1"
wire_api = "responses"
experimental_bearer_token = "my-own-key"
"""
    gate = """export default (pi) => pi.on("tool_call", async (event, context) =>
      (await context.ui.confirm("Run?", event.input.command)) ? undefined : { block: true, reason: "refused" });"""
    return {
        ".claude/settings.json": json.dumps(claude),
        ".codex/config.toml": codex,
        ".codex/rules/ask.rules": 'prefix_rule(pattern=["touch"], decision="prompt")\n',
        ".pi/agent/settings.json": "{}",
        ".pi/agent/models.json": json.dumps(
            {"providers": {"anthropic": {"baseUrl": model_url, "apiKey": "my-own-key"}}}
        ),
        ".pi/agent/extensions/gate.js": gate,
    }
