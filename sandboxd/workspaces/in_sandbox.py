"""Running steps inside a sandbox, and the git settings that send them through the gateway."""

from collections.abc import AsyncIterable, Sequence

from sandboxd.errors import Problem
from sandboxd.link import remote
from sandboxd.link.session import Link
from sandboxd.rules.link_messages import GitSettings
from sandboxd.workspaces.remotes.repository_access import naming_advice
from sandboxd.workspaces.remotes.urls import GITHUB, origin

# Submodules may be on any host, so in our own steps every address goes to the gateway, which decides.
_EVERYWHERE = {"https://": "https/", "http://": "http/", "file://": "file/", "ssh://": "ssh/", "git@": "scp/"}
PRELUDE = f"set -eu\nexport GIT_CONFIG_COUNT={len(_EVERYWHERE)}\n" + "".join(
    f'export GIT_CONFIG_KEY_{n}="url.$SANDBOXD_GATEWAY_URL/git/{path}.insteadOf" GIT_CONFIG_VALUE_{n}={prefix}\n'
    for n, (prefix, path) in enumerate(_EVERYWHERE.items())
)
_CONFIG = {
    "push.default": "current",
    "filter.lfs.process": "git-lfs filter-process",
    "filter.lfs.clean": "git-lfs clean -- %f",
    "filter.lfs.smudge": "git-lfs smudge -- %f",
    "filter.lfs.required": "true",
    "lfs.locksverify": "false",
    "init.defaultBranch": "main",
}
# A credential helper that only prints. Git calls it when a host to which the gateway sent it on wants a login.
_ADVISER = (
    '!advise() { test "$1" != get || echo \'sandboxd: this repository is private, or does not exist. '
    + naming_advice("URL")
    + "' >&2; }; advise"
)


def git_settings(repos: Sequence[str], hosts: Sequence[str]) -> GitSettings:
    """The `git` of the runner's `hello`, less the user's identity. `repos` are the project's, if there is one."""
    if not repos:
        return {"rewrites": [], "config": _CONFIG}
    local = [repo for repo in repos if repo.startswith("file:")]
    rewrites: list[str | list[str]] = [*local]  # other file:// URLs mean the sandbox's own files
    bases = dict.fromkeys(map(origin, [GITHUB, *hosts, *(repo for repo in repos if repo not in local)]))
    for base in bases:
        name = base.partition("://")[2].partition(":")[0]
        rewrites += [f"{base}/", [f"git@{name}:", f"{base}/"]]
        for start in (f"ssh://git@{name}", f"git+ssh://git@{name}", f"ssh://{name}"):
            rewrites += [[f"{start}/", f"{base}/"], [f"{start}:", f"ssh://{name}:"]]  # the second goes on with a port
    advice = {f"credential.{base}.helper": _ADVISER for base in bases}
    return {"rewrites": rewrites, "config": _CONFIG | advice}


class Tail:
    """The last of a process's output."""

    def __init__(self, size: int = 4000) -> None:
        self._size, self._data = size, b""

    async def __call__(self, data: bytes) -> None:
        self._data = (self._data + data)[-self._size :]

    def __str__(self) -> str:
        return self._data.decode(errors="replace").strip()

    def last_lines(self) -> str:
        return "\n".join(str(self).splitlines()[-20:])


async def step(
    link: Link,
    argv: Sequence[str],
    code: str,
    failure: str,
    *,
    stdin: AsyncIterable[bytes] | None = None,
    into: remote.Sink | None = None,
    cwd: str | None = None,
) -> None:
    """Runs a process that must succeed."""
    errors = Tail()
    if status := await remote.run(link, argv, stdin=stdin, on_stdout=into, on_stderr=errors, cwd=cwd):
        raise Problem(code, f"{failure}: {errors.last_lines() or f'exit status {status}'}")
