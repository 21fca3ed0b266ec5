"""The variables and git settings that make tools work in a sandbox with no set-up."""

from __future__ import annotations

import os
import pwd
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

from sandboxd.rules.variables import expand
from sandboxd.runner import java
from sandboxd.runner.exports import Exports
from sandboxd.runner.log.scrub import Secrets
from sandboxd.runner.settings import Settings
from sandboxd.runner.tunnels import Tunnels

if TYPE_CHECKING:
    from sandboxd.rules.link_messages import GitSettings, HelloParams

# Nobody is at the keyboard. An editor that fails makes `git commit` say that it needs a message.
UNATTENDED = {
    "EDITOR": "false",
    "VISUAL": "false",
    "GIT_EDITOR": "true",  # rebase and merge keep the message they have; an empty one aborts the commit
    "PAGER": "cat",
    "GIT_PAGER": "cat",
    "GIT_TERMINAL_PROMPT": "0",
}
LOOPBACK = "localhost,127.0.0.1,::1,0.0.0.0,.localhost"
_QUIET_PROXY = Path(__file__).with_name("quiet-proxy.cjs")


class Environment:
    def __init__(self, settings: Settings, tunnels: Tunnels) -> None:
        self._settings = settings
        self._tunnels = tunnels
        self._project: dict[str, str] = {}
        self._path: str | None = None
        self.secrets = Secrets()
        self.exports = Exports(settings.exports)
        self._base = dict(os.environ)
        self._base["PATH"] = f"{settings.bundle / 'bin'}:{os.environ.get('PATH', os.defpath)}"
        self._base["SANDBOXD_URL"] = tunnels.url("api")
        if settings.isolated:
            cache = settings.root / "cache"
            self._base = {
                "LANG": "C.UTF-8",
                "TMPDIR": "/tmp",
                "XDG_CACHE_HOME": str(cache),  # what set-up downloaded serves every thread
                "npm_config_cache": str(cache / "npm"),
                "COREPACK_ENABLE_DOWNLOAD_PROMPT": "0",
                **self._base,
                **_account(),
                "GIT_CONFIG_SYSTEM": str(settings.spool / "gitconfig"),
                "GIT_HTTP_PROXY_AUTHMETHOD": "basic",  # or git's first request goes without its credential
                "NODE_USE_ENV_PROXY": "1",
                "NODE_OPTIONS": f"--require {_QUIET_PROXY} {os.environ.get('NODE_OPTIONS', '')}".strip(),
                "NO_PROXY": LOOPBACK,
                "no_proxy": LOOPBACK,
            }
        else:
            self._base.setdefault("TMPDIR", "/tmp")
            self._base.pop("SANDBOXD_TOKEN", None)  # the user's own, which is worth more than a thread's

    def configure(self, hello: HelloParams) -> None:
        secrets = hello.get("env") or {}
        self.secrets = Secrets([*self.secrets.values, *secrets.values()])  # live processes still hold the old ones
        known = {**self._base, "HOME": str(self._settings.home)}
        plain = {name: expand(value, known) for name, value in (hello.get("variables") or {}).items()}
        self._path = plain.pop("PATH", None)  # Set-up may add to it, so it does not win over what set-up exported.
        self._project = {**plain, **secrets, "SANDBOXD_PROJECT_ID": hello.get("project_id") or ""}
        if self._settings.isolated:
            direct = ",".join([LOOPBACK, *(hello.get("services") or ())])
            self._base |= {"NO_PROXY": direct, "no_proxy": direct}
            path = Path(self._base["GIT_CONFIG_SYSTEM"])
            with suppress(OSError):  # a full disk must not keep the link down
                path.with_suffix(".new").write_text(_gitconfig(hello.get("git") or {}, self._tunnels.url("gateway")))
                path.with_suffix(".new").replace(path)

    def anonymous(self, cwd: Path, *, attended: bool = False, exported: bool = True) -> dict[str, str]:
        """The environment of a process that belongs to no thread yet, with what set-up `exported`."""
        env = {**self._base, "PWD": str(cwd)} | ({} if attended else UNATTENDED)
        if self._settings.isolated:
            home, ours = self._settings.home, f"{self._settings.bundle / 'bin'}:"
            env |= {"HOME": str(home), "PATH": f"{self._path or env['PATH']}:{home}/.local/bin"}
            if exported:
                env |= self.exports.over(env)
            env["PATH"] = env["SANDBOXD_PATH"] = ours + env["PATH"].replace(ours, "")
        return env

    def for_java(self, env: dict[str, str]) -> dict[str, str]:
        """What a JVM needs on top of this finished environment."""
        return java.variables(env, self._tunnels.port("java")) if self._settings.isolated else {}

    def identity(self, user: str, token: str) -> dict[str, str]:
        """The project's variables, and the proxy under this credential."""
        if not self._settings.isolated:
            return dict(self._project)
        proxy = self._tunnels.url("proxy", f"{user}:{quote(token or 'none', safe='')}@")
        names = ("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy")
        return self._project | dict.fromkeys(names, proxy)


def _account() -> dict[str, str]:
    """What a login would set."""
    with suppress(KeyError):
        user = pwd.getpwuid(os.getuid())
        return {"USER": user.pw_name, "LOGNAME": user.pw_name, "SHELL": os.environ.get("SHELL") or user.pw_shell}
    return {}


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


def _gitconfig(git: GitSettings, gateway: str) -> str:
    """The text of the sandbox's git configuration.

    It is git's system level, so that a repository's own settings still win.
    """
    entries = [("include.path", "/etc/gitconfig")]
    entries += [("user.name", git.get("name") or "sandboxd"), ("user.email", git.get("email") or "sandboxd@localhost")]
    for rewrite in git.get("rewrites") or ():
        prefix, url = (rewrite, rewrite) if isinstance(rewrite, str) else rewrite
        entries.append((f"url.{gateway}/git/{url.replace('://', '/', 1)}.insteadOf", prefix))
    for key, value in (git.get("config") or {}).items():
        entries.append((key.replace("{gateway}", gateway), value.replace("{gateway}", gateway)))
    lines = []
    for key, value in entries:
        section, _, rest = key.partition(".")
        subsection, _, name = rest.rpartition(".")
        lines.append(f"[{section} {_quoted(subsection)}]" if subsection else f"[{section}]")
        lines.append(f"\t{name} = {_quoted(value)}")
    return "\n".join(lines) + "\n"
