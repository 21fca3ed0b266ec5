"""Finds the engine as the docker CLI does: DOCKER_HOST, then DOCKER_CONTEXT, then the active context."""

import hashlib
import json
import ssl
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sandboxd.errors import Unavailable

_DEFAULT = "unix:///var/run/docker.sock"


@dataclass(frozen=True)
class Tls:
    folder: Path
    """Holds whichever of ca.pem, cert.pem and key.pem are used."""
    verify: bool

    def file(self, name: str) -> str | None:
        return str(path) if (path := self.folder / f"{name}.pem").exists() else None

    def context(self) -> ssl.SSLContext:
        context = ssl.create_default_context(cafile=self.file("ca"))
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # certificates made by Docker's own guide do not pass it
        if not self.verify:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        if cert := self.file("cert"):
            context.load_cert_chain(cert, self.file("key"))
        return context


@dataclass(frozen=True)
class Endpoint:
    host: str
    tls: Tls | None = None


def find(env: Mapping[str, str]) -> Endpoint:
    folder = Path(env.get("DOCKER_CONFIG") or Path(env.get("HOME") or Path.home(), ".docker"))
    host, name = env.get("DOCKER_HOST", "").strip(), "default"
    if not host:
        name = env.get("DOCKER_CONTEXT") or _read(folder / "config.json").get("currentContext") or name
    if name == "default":
        verify = bool(env.get("DOCKER_TLS_VERIFY"))
        tls = Tls(Path(env.get("DOCKER_CERT_PATH") or folder), verify) if verify or env.get("DOCKER_TLS") else None
        return Endpoint(host if "://" in host else f"tcp://{host}" if host else _DEFAULT, tls)
    digest = hashlib.sha256(name.encode()).hexdigest()
    context = _read(folder / "contexts" / "meta" / digest / "meta.json").get("Endpoints", {}).get("docker")
    if not context:
        raise Unavailable("engine_down", f"there is no Docker context {name!r}; choose one with `docker context use`")
    certificates, skip = folder / "contexts" / "tls" / digest / "docker", context.get("SkipTLSVerify")
    tls = Tls(certificates, not skip) if skip or certificates.is_dir() else None
    return Endpoint(context.get("Host") or _DEFAULT, tls)


def _read(path: Path) -> Any:
    try:
        return json.loads(path.read_text(encoding="utf-8-sig").strip() or "{}")
    except FileNotFoundError:
        return {}
    except (OSError, ValueError) as error:
        raise Unavailable("engine_down", f"cannot read {path}: {error}; mend it, or set DOCKER_HOST") from error
