"""Builds a project's dev container image on this machine's Docker engine, with the reference CLI."""

import fcntl
import json
import os
import re
import shutil
import subprocess
import tempfile
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from sandboxd.client import archive, discovery
from sandboxd.client.api import Api
from sandboxd.client.records import Project
from sandboxd.errors import Invalid, Unavailable

_PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy")
_ENGINE_VARIABLES = ("DOCKER_HOST", "DOCKER_TLS_VERIFY", "DOCKER_CERT_PATH", "DOCKER_API_VERSION", "DOCKER_BUILDKIT")
_TOOLS = {"docker": "install Docker", "devcontainer": "run `npm install --global @devcontainers/cli`"}

Progress = Callable[[str], None]


def build(
    api: Api,
    project: str,
    *,
    push: str | None,
    platform: str | None,
    network: str | None,
    proxy: bool,
    fresh: bool,
    parents: Collection[str],
    progress: Progress,
) -> Project:
    plan = api.request("GET", "/projects/{}/build", project, timeout=None)
    for tool, fix in _TOOLS.items():
        if not shutil.which(tool):
            raise Unavailable("missing_tool", f"building needs the {tool} command on PATH; {fix}")
    proxies = {name: os.environ[name] for name in _PROXY_VARIABLES if proxy and name in os.environ}
    options = [*(["--network", network] if network else []), *(f"--build-arg={name}" for name in proxies)]
    options += ["--force-rm", *(["--no-cache"] if fresh else []), *(["--platform", platform] if platform else [])]
    draft = f"{plan['name']}:building"

    with _one_at_a_time(), tempfile.TemporaryDirectory(prefix="sandboxd-build-") as scratch:
        bare = _bare_environment(Path(scratch))
        for parent in plan["parents"]:
            if parent not in parents:
                _require_public(parent, bare)
        folder = Path(scratch, "files")
        (folder / "context").mkdir(parents=True)
        with api.open("GET", "/projects/{}/build/files", project, query={"recipe": plan["recipe"]}) as stream:
            archive.unpack(stream, str(folder))
        _open_to_all(folder)
        config = json.loads((path := folder / plan["config"]).read_bytes())
        config["build"]["options"] = options
        path.write_text(json.dumps(config))
        command = ["devcontainer", "build", "--workspace-folder", str(folder), "--config", str(path)]
        _run([*command, "--image-name", draft], progress, bare | proxies, "the build")

        facts = json.loads(_docker("image", "inspect", draft))[0]
        # Each build has a name of its own, since sleeping sandboxes and a cluster's nodes keep what a name meant.
        image = f"{push.rstrip('/') + '/' if push else ''}{plan['name']}:{facts['Id'].rpartition(':')[2][:12]}"
        _docker("tag", draft, image)
        _docker("image", "rm", "--no-prune", draft)
    if push:
        _run(["docker", "push", image], progress, os.environ, f"pushing {image}")
    metadata = (facts["Config"].get("Labels") or {}).get("devcontainer.metadata", "")
    body = {"image": image, "recipe": plan["recipe"], "metadata": metadata}
    api.request("PUT", "/projects/{}/build", project, body=body, repeatable=True, timeout=None)
    return Project(api.get("/projects/{}", project))


def _require_public(image: str, bare: dict[str, str]) -> None:
    """Refuse an image that the engine holds, unless it is one of ours or a registry gives it out with no login."""
    if image.partition(":")[0] == "sandboxd" and "/" not in image:
        return
    try:
        digests = json.loads(_docker("image", "inspect", "--format", "{{json .RepoDigests}}", image)) or []
    except Unavailable:
        return  # The build pulls it, with no login.
    env = bare | {name: os.environ[name] for name in _PROXY_VARIABLES if name in os.environ}
    for digest in digests:
        plain = ["--insecure"] if re.match(r"(localhost|127\.0\.0\.1)[:/]", digest) else []
        if not subprocess.run(
            ["docker", "manifest", "inspect", *plain, digest], env=env, capture_output=True
        ).returncode:
            return
    fix = f"If the project's members may read it, build with --parent {image}"
    raise Invalid("private_image", f"the build uses this engine's {image}, which no registry gave out freely. {fix}")


@contextmanager
def _one_at_a_time() -> Iterator[None]:
    """Without BuildKit, the reference CLI passes every build's features through an image of one fixed name."""
    os.makedirs(discovery.data_dir(), mode=0o700, exist_ok=True)
    with open(os.path.join(discovery.data_dir(), "build.lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _open_to_all(folder: Path) -> None:
    """COPY keeps modes, and a sandbox's user must be able to read the result whatever the builder's umask."""
    for parent, folders, files in os.walk(folder):
        for path in (Path(parent, name) for name in folders + files):
            if not path.is_symlink():
                path.chmod(0o755 if path.stat().st_mode & 0o100 else 0o644)


def _bare_environment(scratch: Path) -> dict[str, str]:
    """The way to this machine's engine, and none of its variables or registry logins."""
    env = {name: os.environ[name] for name in ("PATH", *_ENGINE_VARIABLES) if name in os.environ}
    own = Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker")
    (home := scratch / "home/.docker").mkdir(parents=True)
    if "DOCKER_HOST" not in env:
        env["DOCKER_CONTEXT"] = _docker("context", "inspect", "--format", "{{.Name}}")
        (home / "contexts").symlink_to(own / "contexts")
    if "DOCKER_TLS_VERIFY" in env:
        env.setdefault("DOCKER_CERT_PATH", str(own))
    # With no entry at all, both tools would turn to the system's keychain.
    settings = {"auths": {"none.invalid": {}}, "cliPluginsExtraDirs": [str(own / "cli-plugins")]}
    (home / "config.json").write_text(json.dumps(settings))
    return env | {"HOME": str(home.parent), "TMPDIR": str(scratch), "BUILDKIT_PROGRESS": "plain"}


def _docker(*arguments: str) -> str:
    done = subprocess.run(["docker", *arguments], capture_output=True, text=True, stdin=subprocess.DEVNULL)
    if done.returncode:
        raise Unavailable("build_failed", f"`docker {' '.join(arguments)}` failed: {done.stderr.strip()}")
    return done.stdout.strip()


def _run(command: list[str], progress: Progress, env: Mapping[str, str], what: str) -> None:
    last: deque[str] = deque(maxlen=20)
    with subprocess.Popen(
        command,
        env=env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    ) as process:
        for line in map(str.rstrip, process.stdout or ()):
            if line and not line.startswith("    at "):  # The CLI's own stack says nothing about the build.
                last.append(line[:500])
                progress(line)
    if process.returncode:
        raise Unavailable("build_failed", "\n".join([f"{what} failed:", *last]))
