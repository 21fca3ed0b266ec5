"""Runs a real harness as a person does: outside any sandbox, with a HOME of its own and the scripted model."""

import json
import subprocess

from sandboxd.scripted import Call

CODEX_CONFIG = """\
# The person's own settings.
model = "gpt-6.2-sol"
model_provider = "scripted"
check_for_update_on_startup = false
web_search = "disabled"
analytics.enabled = false
feedback.enabled = false
features = { plugins = false, apps = false, goals = false }

[model_providers.scripted]
name = "scripted"
base_url = "%s/v1"
env_key = "FAKE_KEY"
"""
ARGUMENTS = {
    "claude": ["--allowedTools=mcp__sandboxd,Bash", "-p"],
    # These flags stand in for the person, who would approve the tools and trust the hooks.
    "codex": ["exec", "--dangerously-bypass-approvals-and-sandbox", "--dangerously-bypass-hook-trust"],
    "pi": ["--model", "anthropic/claude-sonnet-4-6", "-p"],
}


def prepare(home, model):
    """Points all three harnesses at the scripted model, and returns the variables that they need."""
    (home / ".codex").mkdir(parents=True)
    (home / ".codex/config.toml").write_text(CODEX_CONFIG % model.url)
    (home / ".pi/agent").mkdir(parents=True)
    (home / ".pi/agent/settings.json").write_text('{"cacheWarming": "off"}')
    providers = {"anthropic": {"baseUrl": model.url, "apiKey": "fake"}}
    (home / ".pi/agent/models.json").write_text(json.dumps({"providers": providers}))
    return {
        "HOME": str(home),
        "FAKE_KEY": "fake",
        "ANTHROPIC_API_KEY": "fake",
        "ANTHROPIC_BASE_URL": model.url,
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "DISABLE_AUTOUPDATER": "1",
        "MCP_CONNECT_TIMEOUT_MS": "60000",
        "CLAUDE_CODE_MCP_STARTUP_WAIT_MS": "60000",
        "PI_OFFLINE": "1",
    }


def ask(program, prompt, env, cwd, *, resume=False):
    """One turn of a new conversation, or with `resume` of the latest."""
    words = ARGUMENTS[program.name]
    if resume:
        words = [*words, "resume", "--last"] if program.name == "codex" else ["--continue", *words]
    argv = [program, *words, prompt]
    done = subprocess.run(argv, env=env, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=180)
    assert done.returncode == 0, done.stderr
    return done.stdout


def tool(harness, name, **arguments):
    """A call of one of our MCP tools, as that harness's model makes it."""
    if harness == "codex":
        call = f"tools.mcp__sandboxd__{name}({json.dumps(arguments)})"
        return Call("exec", f'// @exec: {{"yield_time_ms": 120000}}\ntext(JSON.stringify(await {call}))')
    return Call(f"mcp__sandboxd__{name}", arguments)
