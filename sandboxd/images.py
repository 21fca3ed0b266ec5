"""Build the sandbox images, and the control plane's, with the docker command."""

import collections
import configparser
import hashlib
import importlib.metadata
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

from sandboxd.errors import Invalid, Unavailable

TARGETS = ("default", "base", "claude", "codex", "pi", "opencode", "browser", "server")
SOURCES_LABEL = "sandboxd.sources"
# What the project's set-up makes from packages on a machine that reaches no image registry.
LOCAL_PARENTS = {"BASE_IMAGE": "sandboxd-local/debian", "NODE_IMAGE": "sandboxd-local/node"}

_PACKAGE = Path(__file__).parent
_CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")
# Both builders know these, and keep them out of an image's history.
_PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy")
_NPM_SETTING = re.compile(r"\s*(registry|@[^:]+:registry|//\S+|strict-ssl|proxy|https-proxy|noproxy)\s*=")
_APT_SETTING = re.compile(r"Acquire::(Check-Valid-Until|Check-Date|Retries|https?::Proxy) ")


def default_tag(target: str) -> str:
    return {"default": "sandboxd:latest", "server": "sandboxd-server:latest"}.get(target, f"sandboxd:{target}")


def build(
    target: str = "default",
    *,
    tag: str | None = None,
    arguments: Mapping[str, str] | None = None,
    platform: str | None = None,
    ca_bundle: Path | None = None,
    fresh: bool = False,
    progress: Callable[[str], None] = lambda line: None,
) -> bool:
    """Build one image, giving each line of the builder's output to `progress`. False if it was up to date."""
    if target not in TARGETS:
        raise Invalid("unknown_target", f"there is no image target {target!r}; choose from {', '.join(TARGETS)}")
    tag = tag or default_tag(target)
    _require_engine()
    parents = {} if platform else {name: image for name, image in LOCAL_PARENTS.items() if _inspect(image, ".Id")}
    dockerfile = "server.Dockerfile" if target == "server" else "Dockerfile"
    files = _sources(dockerfile)
    options = ["--target", target, *(["--platform", platform] if platform else [])]
    for name, value in sorted({**parents, **(arguments or {})}.items()):
        options += ["--build-arg", f"{name}={value}"]
    digest = hashlib.sha256(repr((options, sorted(files.items()))).encode()).hexdigest()
    if not fresh and _inspect(tag, f'index .Config.Labels "{SOURCES_LABEL}"') == digest:
        return False

    options += ["--tag", tag, "--label", f"{SOURCES_LABEL}={digest}", "--force-rm", *(["--no-cache"] if fresh else [])]
    # The machine's own network: an engine may give containers no route out, and a proxy may be on loopback.
    options += ["--network", "host", *(f"--build-arg={name}" for name in _PROXY_VARIABLES if name in os.environ)]
    files |= {f"settings/{name}": text.encode() for name, text in package_settings(ca_bundle).items()}
    with tempfile.TemporaryDirectory(prefix="sandboxd-build-") as context:
        for name, content in files.items():
            path = Path(context, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
            # COPY keeps modes, and the image's user must read these whatever the builder's umask.
            path.chmod(0o644)
            if path.parent != Path(context):
                path.parent.chmod(0o755)
        _run_builder(tag, [*options, "--file", str(Path(context, dockerfile)), context], progress)
    return True


def package_settings(ca_bundle: Path | None = None) -> dict[str, str]:
    """What this machine needs to reach its package registries, as the files of images/settings."""
    named = [Path(os.environ[name]) for name in _CA_VARIABLES if os.environ.get(name)]
    bundles = [ca_bundle] if ca_bundle else [path for path in dict.fromkeys(named) if path.is_file()]
    npmrc = Path(os.environ.get("NPM_CONFIG_USERCONFIG") or Path.home() / ".npmrc")
    npm = [line for line in _read(npmrc).splitlines() if _NPM_SETTING.match(line)] if npmrc.is_file() else []
    if registry := os.environ.get("NPM_CONFIG_REGISTRY") or os.environ.get("npm_config_registry"):  # noqa: SIM112
        npm.append(f"registry={registry}")
    apt = _output("apt-config", "dump") if shutil.which("apt-config") else ""
    index = _pip_index()
    return {
        "ca.pem": "\n".join(map(_read, bundles)),
        "npmrc": os.path.expandvars("".join(f"{line}\n" for line in npm)),
        "apt.conf": "".join(f"{line}\n" for line in apt.splitlines() if _APT_SETTING.match(line)),
        "pip.conf": f"[global]\nindex-url = {index}\n" if index else "",
    }


def _pip_index() -> str | None:
    home = Path.home()
    config = configparser.RawConfigParser(strict=False)
    files = ["/etc/pip.conf", home / ".pip/pip.conf", home / ".config/pip/pip.conf", Path(sys.prefix, "pip.conf")]
    config.read([*map(str, files), os.environ.get("PIP_CONFIG_FILE", "")], encoding="utf-8-sig")
    return os.environ.get("PIP_INDEX_URL") or config.get("global", "index-url", fallback=None)


def _read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise Invalid("unreadable_file", f"cannot read {path}: {error}") from error


def _sources(dockerfile: str) -> dict[str, bytes]:
    """The files that decide what an image holds, by their names in the build context."""
    folder = _PACKAGE / "_images" if (_PACKAGE / "_images").is_dir() else _PACKAGE.parent / "images"
    names = (dockerfile, "with-settings", "install-harness", "browser-mcp")
    files = {name: (folder / name).read_bytes() for name in names}
    if dockerfile == "server.Dockerfile":
        required = [line for line in importlib.metadata.requires("sandboxd") or () if "extra ==" not in line]
        files["requirements.txt"] = "\n".join(required).encode()
        for path in _PACKAGE.rglob("*"):
            if path.is_file() and "__pycache__" not in path.parts:
                files[path.relative_to(_PACKAGE.parent).as_posix()] = path.read_bytes()
    return files


def _require_engine() -> None:
    if not shutil.which("docker"):
        raise Unavailable("engine_down", "the docker command is not on PATH; install Docker to build images")
    command = ["docker", "version", "--format", "{{.Server.Version}}"]
    try:
        result = subprocess.run(command, capture_output=True, text=True, timeout=20)
        cause = result.stderr.strip() if result.returncode else None
    except subprocess.TimeoutExpired:
        cause = "no answer in 20 seconds"
    if cause is not None:
        raise Unavailable("engine_down", f"the Docker engine does not answer ({cause}); start it, or set DOCKER_HOST")


def _inspect(image: str, template: str) -> str:
    """A field of an image, or nothing if the engine has no such image."""
    return _output("docker", "image", "inspect", "--format", f"{{{{{template}}}}}", "--", image)


def _output(*argv: str) -> str:
    return subprocess.run(argv, capture_output=True, text=True).stdout.strip()


def _run_builder(tag: str, options: list[str], progress: Callable[[str], None]) -> None:
    last: collections.deque[str] = collections.deque(maxlen=20)
    with subprocess.Popen(
        ["docker", "build", *options],
        env={**os.environ, "BUILDKIT_PROGRESS": "plain"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    ) as builder:
        for line in builder.stdout or ():
            last.append(line)
            progress(line.rstrip())
    if builder.returncode:
        raise Unavailable(
            "build_failed",
            f"building {tag} failed:\n{''.join(last)}"
            "Behind a proxy, pass --ca-bundle; without an image registry, pass --base-image and --node-image.",
        )
