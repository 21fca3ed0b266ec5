"""The same work with nothing but the docker command. On the host's network, a container starts fastest."""

import os
import shlex
import subprocess
import time
from contextlib import contextmanager

from benchmarks.rig import IMAGE
from benchmarks.timing import PATIENCE
from sandboxd.scripted import Say, script

NETWORK = ("--network=host",)
CLAUDE_ENV = {
    "IS_SANDBOX": "1",
    "DISABLE_AUTOUPDATER": "1",
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1",
    "CLAUDE_CODE_DISABLE_GIT_INSTRUCTIONS": "1",
}


def harness(name, url, prompt):
    """A shell command that runs one prompt, with every call home and slow extra turned off, as in a sandbox."""
    if name == "claude":
        env = CLAUDE_ENV | {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": "fake"}
        argv = ["claude", "-p", "--permission-mode=bypassPermissions", "--strict-mcp-config", prompt]
    elif name == "codex":
        env = {"FAKE_KEY": "fake"}
        settings = [
            'model_provider="bench"',
            f'model_providers.bench={{name="bench",base_url="{url}/v1",wire_api="responses",env_key="FAKE_KEY"}}',
            "check_for_update_on_startup=false",
            "analytics.enabled=false",
            "features={plugins=false,apps=false,goals=false,shell_snapshot=false}",
        ]
        argv = ["codex", "exec", "--skip-git-repo-check", "--dangerously-bypass-approvals-and-sandbox"]
        argv += [*(f"--config={setting}" for setting in settings), prompt]
    else:
        models = f'{{"providers": {{"anthropic": {{"baseUrl": "{url}", "apiKey": "fake"}}}}}}'
        configure = f"[ -d ~/.pi ] || {{ mkdir -p ~/.pi/agent; echo '{models}' >~/.pi/agent/models.json; }}"
        return f"{configure}; PI_OFFLINE=1 exec pi -p --no-context-files --model anthropic/claude-sonnet-4-6 {prompt}"
    return shlex.join(["exec", "env", *(f"{variable}={value}" for variable, value in env.items()), *argv])


def first_request(model, docker, name, before=""):
    """Seconds from a docker command, which ends in `sh -c`, to the first model request of the harness that it runs."""
    prompt, began = script(Say("done")), time.time()
    command = ["docker", *docker, before + harness(name, model.url, prompt)]
    ran = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=PATIENCE)
    if ran.returncode:
        raise RuntimeError(f"{name} failed: {ran.stdout}{ran.stderr}")
    return model.wait(prompt).at - began


@contextmanager
def fresh_container(rig):
    """Docker's arguments, up to `sh -c`, for a new container. Its removal is left out of the time."""
    name = f"sandboxd-bench-{os.urandom(6).hex()}"
    yield [*rig.docker_run, f"--name={name}", *NETWORK, IMAGE, "sh", "-c"]
    rig.remove(name)


def clone(url):
    return f"git -c checkout.workers=0 clone -q --depth=1 {url} . && "
