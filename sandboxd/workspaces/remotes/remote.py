"""One remote repository: what it holds now, and git commands that talk to it."""

import asyncio
import base64
import hashlib
import re
import ssl
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from urllib.parse import unquote

from yarl import URL

from sandboxd.errors import Invalid, Problem
from sandboxd.tasks import TaskSet
from sandboxd.workspaces import pktline
from sandboxd.workspaces.git import Git, GitFailed, lines
from sandboxd.workspaces.remotes.git_hosts import ANSWER_SECONDS, GitHosts, down, read_body, retrying
from sandboxd.workspaces.remotes.urls import origin

HEADS, TAGS = "refs/heads/", "refs/tags/"
_USER = "x-access-token"
# Unlike an extra header, a helper is asked anew after a redirect, and only for its own host.
_HELPER = f'!f() {{ echo username={_USER}; echo "password=$SANDBOXD_GIT_TOKEN"; }}; f'
_REFUSED = re.compile(
    r"Authentication failed|could not read Username|error: 40[134]|not found"
    r"|does not appear to be a git|not valid: is this"
)
_REF = re.compile(r"refs/(heads|tags)(/(?!\.)[^\0- /~^:?*\[\\\x7f]+)+")
_LIST = (
    pktline.encode("command=ls-refs\n")
    + pktline.DELIMITER
    + pktline.encode("symrefs\n", "peel\n", *(f"ref-prefix {prefix}\n" for prefix in ("HEAD", HEADS, TAGS)))
    + pktline.FLUSH
)


@dataclass(frozen=True)
class Listing:
    """A repository's branches and tags."""

    refs: dict[str, str]
    peeled: dict[str, str]
    """The commits of annotated tags."""
    head: str | None

    @cached_property
    def branches(self) -> dict[str, str]:
        return {name.removeprefix(HEADS): sha for name, sha in self.refs.items() if name.startswith(HEADS)}

    @cached_property
    def tags(self) -> dict[str, str]:
        return {
            name.removeprefix(TAGS): sha for name, sha in (self.refs | self.peeled).items() if name.startswith(TAGS)
        }

    @property
    def trunk(self) -> str | None:
        return self.branches.get(self.default or "")

    @cached_property
    def default(self) -> str | None:
        """The default branch: HEAD's, else `main`, `master` or the only one.

        A bare repository's HEAD often names a branch that nobody pushed.
        """
        names = [(self.head or "").removeprefix(HEADS), "main", "master"]
        names += self.branches if len(self.branches) == 1 else ()
        return next((name for name in names if name in self.branches), None)

    @cached_property
    def state(self) -> str:
        return hashlib.sha256(lines([str(self.default), *map(" ".join, sorted(self.refs.items()))])).hexdigest()[:32]


class Remote:
    """A client of one remote repository.

    With `anonymous` it is asked with no token, so it answers only if it is public.
    """

    def __init__(self, url: str, hosts: GitHosts, git: Git, *, anonymous: bool = False) -> None:
        self.url, self.hosts, self._git, self.anonymous = url, hosts, git, anonymous
        self.folder = Path(unquote(url.removeprefix("file://"))) if url.startswith("file:") else None
        self._asking = asyncio.Lock()
        self._next: asyncio.Task[Listing] | None = None
        self._listings = TaskSet()

    async def list(self) -> Listing:
        """Asks the remote for its branches and tags.

        Callers share a request only if it had not left when they came, so no answer is older than its question.
        """
        if self._next is None:
            self._next = self._listings.start(self._list_in_turn())
        return await asyncio.shield(self._next)

    async def close(self) -> None:
        await self._listings.close()

    async def _list_in_turn(self) -> Listing:
        async with self._asking:
            self._next = None
            try:
                async with asyncio.timeout(1.5 * ANSWER_SECONDS):
                    return await retrying()(self._list)
            except TimeoutError:
                raise down(self.url, "no answer in time") from None

    async def _list(self) -> Listing:
        if not self.folder and (listing := await self._list_directly()):
            return listing
        refs, peeled, head = {}, {}, None
        for line in (await self.run(None, "ls-remote", "--symref", self.url)).split("\n"):
            value, _, name = line.partition("\t")
            if value.startswith("ref: "):
                head = value.removeprefix("ref: ") if name == "HEAD" else head
            elif name.endswith("^{}"):
                peeled[name.removesuffix("^{}")] = value
            elif _REF.fullmatch(name):
                refs[name] = value
        return Listing(refs, peeled, head)

    async def _list_directly(self) -> Listing | None:
        """Lists the refs with one request on a kept connection.

        Git needs two processes, a handshake and three requests.

        Redirects, refusals and older protocols are left to git.
        """
        headers = {"Git-Protocol": "version=2", "Content-Type": "application/x-git-upload-pack-request"}
        headers |= {"Accept": "application/x-git-upload-pack-result", "User-Agent": "git/2 (sandboxd)"}
        headers |= await self.authorization()
        async with self.hosts.request("POST", f"{self.url}/git-upload-pack", headers, _LIST) as response:
            body = await read_body(response, 2**26)
        refs, peeled, head = {}, {}, None
        try:
            for line in pktline.decode(body)[0] if response.status == 200 else ():
                sha, name, *rest = line.split(" ")
                attributes = dict(item.split(":", 1) for item in rest)
                if name == "HEAD":
                    head = attributes.get("symref-target")
                elif _REF.fullmatch(name) and re.fullmatch("[0-9a-f]{40}", sha):
                    refs[name] = sha
                    peeled[name] = attributes.get("peeled", sha)
        except ValueError:
            return None
        return Listing(refs, peeled, head) if refs else None

    async def _token(self) -> str | None:
        return None if self.anonymous else await self.hosts.token(self.url)

    async def authorization(self) -> dict[str, str]:
        token = await self._token()
        return {"Authorization": f"Basic {base64.b64encode(f'{_USER}:{token}'.encode()).decode()}"} if token else {}

    async def run(self, repository: Path | None, *args: str, stdin: bytes = b"") -> str:
        """A git command with this remote's token. What the remote refuses, other than access, is a `GitFailed`."""
        token = await self._token()
        try:
            return await self._git.run(repository, *args, stdin=stdin, env=self._env(token))
        except GitFailed as error:
            said = error.message.replace(token, "***") if token else error.message
            if error.output.strip() or re.search("couldn't find remote ref|not our ref|unadvertised object", said):
                raise GitFailed(said, error.output) from None
            raise self._problem(" ".join(said.split()).removeprefix("fatal: "), token) from None

    def _problem(self, said: str, token: str | None) -> Problem:
        if not _REFUSED.search(said):
            return down(self.url, said)
        if not self.anonymous:
            self.hosts.forget(self.url)
        if self.folder:
            fix = "Check the path, which is read on the server's machine, or give a git URL."
            return Invalid("unknown_repo", f"There is no git repository at {self.url}. {fix}")
        if token:
            fix = f"Check the name, and that the token under [github] is valid and reaches it ({said})."
        else:
            fix = f"Check the name. If it is private, give the server a token for {origin(self.url)} under [github]."
        return Invalid("unknown_repo", f"{self.url} does not exist, or refuses access. {fix}")

    def _env(self, token: str | None) -> dict[str, str]:
        if self.folder:
            return {"GIT_ALLOW_PROTOCOL": "file"}
        env = {"GIT_ALLOW_PROTOCOL": "http:https"}
        url, egress = URL(self.url), self.hosts.egress
        if proxy := egress.proxy_for(url.scheme, url.host or "", url.port or 0):
            env["all_proxy"] = proxy
        if trusted := _certificates(egress.ca_file, self._git.home):
            env["GIT_SSL_CAINFO"] = trusted
        if token:
            env |= {"GIT_CONFIG_KEY_0": f"credential.{origin(self.url)}.helper", "GIT_CONFIG_VALUE_0": _HELPER}
            env |= {"GIT_CONFIG_COUNT": "1", "SANDBOXD_GIT_TOKEN": token}
        return env


@cache
def _certificates(extra: Path | None, home: Path) -> str | None:
    """A file of what Python trusts, since git takes a CA file in place of the system's, not beside it."""
    system = ssl.get_default_verify_paths().cafile
    if extra is None:
        return system
    home.mkdir(parents=True, exist_ok=True, mode=0o700)
    (home / "ca.pem").write_bytes(b"\n".join(Path(file).expanduser().read_bytes() for file in (system, extra) if file))
    return str(home / "ca.pem")
