"""Repository addresses: as people paste them, and as sandboxd keeps and compares them."""

import posixpath
import re
from collections.abc import Sequence
from urllib.parse import quote, unquote, urlsplit

from sandboxd.errors import Invalid

GITHUB = "https://github.com"
_SHORT = re.compile(r"\w[\w-]*/[\w.-]+/?", re.ASCII)
_SCP = re.compile(r"(?:[\w.-]+@)?([\w.-]+):(?!//)([^@]+)", re.ASCII)
_NPM = re.compile(r"(?:git\+)?ssh://(?:[\w.-]+@)?([\w.-]+):(?![0-9]*/)([^@]+)", re.ASCII)
_HOST = re.compile(r"\w[\w.-]*|[0-9a-f:]+", re.ASCII)
_PAGE = re.compile(r"(/[^/]+/[^/]+)/(?:tree|blob|pull|pulls|issues|commit|commits|actions|releases)(?:/.*)?")


def normalize(repo: str, hosts: Sequence[str] = (GITHUB,)) -> str:
    """The URL of `repo`, with no credential. `hosts` are the configured ones; `owner/name` is on the first."""
    text = repo.strip()
    if len(text) > 2000 or not text.isprintable():
        raise _unreadable()
    if text.startswith("/"):
        text = f"file://{quote(text)}"
    elif _SHORT.fullmatch(text):
        text = f"{hosts[0]}/{text}"
    elif scp := _SCP.fullmatch(text) or _NPM.fullmatch(text):
        text = f"ssh://{scp[1]}/{scp[2]}"
    elif re.match(r"\w[\w-]*(\.[\w-]+)+/", text):
        text = f"https://{text}"
    try:
        url = urlsplit(text)
        name, port = url.hostname or "", url.port
    except ValueError:
        raise _unreadable() from None
    path = posixpath.normpath("/" + quote(unquote(url.path), safe="/~+,=").lstrip("/"))
    if url.scheme == "file" and name in ("", "localhost") and path != "/":
        return f"file://{path}"
    if url.scheme not in ("http", "https", "ssh", "git+ssh", "git") or not _HOST.fullmatch(name) or path == "/":
        raise _unreadable()

    address = f"[{name}]" if ":" in name else name
    if name in ("github.com", "www.github.com", "ssh.github.com"):
        base = GITHUB
    elif url.scheme in ("http", "https"):
        usual = port in (None, {"http": 80, "https": 443}[url.scheme])
        base = f"{url.scheme}://{address}" + ("" if usual else f":{port}")
    else:  # sandboxd holds tokens, not SSH keys
        base = next((host for host in hosts if urlsplit(host).hostname == name), f"https://{address}")
    if base in (GITHUB, hosts[0]):  # other servers may insist on their suffix
        path = page[1] if (page := _PAGE.fullmatch(path)) else path
        path = path.removesuffix(".git")
    return base + path


def repo_key(url: str) -> str:
    """Equal for two normalized URLs of one repository."""
    url = url.removesuffix(".git").rstrip("/")
    return url if url.startswith("file:") else url.lower()


def origin(url: str) -> str:
    """The scheme, host and port."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc}".lower()


def _unreadable() -> Invalid:
    # The text is not repeated: it may hold a token.
    return Invalid("bad_repo", "That is not a repository. Give owner/name, an HTTPS or SSH URL, or a file:// URL.")
