"""Git LFS objects, kept beside the mirror. An object's name is its hash, so a kept one is never stale."""

import asyncio
import hashlib
import shutil
import tempfile
from collections.abc import AsyncIterable
from pathlib import Path
from typing import Any

from yarl import URL

from sandboxd.errors import Invalid, NotFound, Problem, Unavailable
from sandboxd.workspaces.git import CHUNK
from sandboxd.workspaces.hosts import retrying, said
from sandboxd.workspaces.mirror import Mirror
from sandboxd.workspaces.remote import Remote
from sandboxd.workspaces.urls import origin

MEDIA_TYPE = "application/vnd.git-lfs+json"
_JSON = {"Accept": MEDIA_TYPE, "Content-Type": MEDIA_TYPE}


async def download(mirror: Mirror, oid: str, size: int) -> Path:
    remote = mirror.remote
    path = _place(remote.folder or mirror.path, oid)
    if not path.exists():
        if remote.folder:
            raise NotFound("lfs", f"{remote.url} does not hold the LFS object {oid}.")
        await retrying()(_download, remote, oid, size, path)
    return path


async def _download(remote: Remote, oid: str, size: int, path: Path) -> None:
    if not (action := (await _actions(remote, "download", oid, size)).get("download")):
        raise NotFound("lfs", f"{remote.url} does not hold the LFS object {oid}.")
    url, headers = action["href"], await _headers(remote, action)
    for _ in range(5):
        async with remote.hosts.request("GET", _checked(remote, url), headers) as response:
            if response.status == 200:
                return await receive(response.content.iter_chunked(CHUNK), oid, size, path)
        if "Location" not in response.headers:
            break
        target = str(response.url.join(URL(response.headers["Location"], encoded=True)))
        url, headers = target, headers if origin(target) == origin(url) else {}
    raise Unavailable("lfs", f"{remote.url} answered {response.status} for the LFS object {oid}.")


async def upload(remote: Remote, oid: str, file: Path) -> None:
    if remote.folder:
        if not (path := _place(remote.folder, oid)).exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            (await asyncio.to_thread(shutil.copyfile, file, path.with_suffix(".part"))).replace(path)
        return
    size = file.stat().st_size
    actions = await _actions(remote, "upload", oid, size)  # none if the remote has it
    status = 200
    if action := actions.get("upload"):
        headers = {"Content-Type": "application/octet-stream", **await _headers(remote, action)}
        headers.pop("Transfer-Encoding", None)  # the length is known
        with file.open("rb") as body:
            async with remote.hosts.request("PUT", _checked(remote, action["href"]), headers, body) as response:
                status = response.status
    if status < 300 and (action := actions.get("verify")):
        headers = _JSON | await _headers(remote, action)
        url = _checked(remote, action["href"])
        status, _ = await remote.hosts.call("POST", url, headers, {"oid": oid, "size": size})
    if status >= 300:
        raise Unavailable("lfs", f"{remote.url} answered {status} to the upload of the LFS object {oid}.")


async def receive(chunks: AsyncIterable[bytes], oid: str, size: int, path: Path) -> None:
    """Writes `path` only if the content is what its name promises."""
    path.parent.mkdir(parents=True, exist_ok=True)
    digest = hashlib.sha256()
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        with Path(folder, oid).open("wb") as file:
            async for chunk in chunks:
                digest.update(chunk)
                file.write(chunk)
                if file.tell() > size:
                    break
        if digest.hexdigest() != oid:
            raise Invalid("lfs", f"The content of the LFS object {oid} does not match its name.")
        Path(folder, oid).replace(path)


def _place(repository: Path, oid: str) -> Path:
    folder = repository / ".git" if (repository / ".git").is_dir() else repository
    return folder / "lfs/objects" / oid[:2] / oid[2:4] / oid


async def _actions(remote: Remote, operation: str, oid: str, size: int) -> dict[str, Any]:
    url = f"{remote.url.removesuffix('.git')}.git/info/lfs/objects/batch"
    body = {"operation": operation, "transfers": ["basic"], "objects": [{"oid": oid, "size": size}]}
    status, answer = await remote.hosts.call("POST", url, _JSON | await remote.authorization(), body)
    if status != 200 or not isinstance(answer, dict) or not answer.get("objects"):
        raise Unavailable("lfs", f"{remote.url} refuses LFS {operation}s ({status} {said(answer)}).")
    if error := answer["objects"][0].get("error"):
        raise NotFound("lfs", f"{remote.url}, LFS object {oid}: {said(error)}")
    return dict(answer["objects"][0].get("actions") or {})


async def _headers(remote: Remote, action: dict[str, Any]) -> dict[str, str]:
    """Objects usually live on a storage host, with a credential of their own."""
    own = await remote.authorization() if origin(action["href"]) == origin(remote.url) else {}
    return own | {name.title(): value for name, value in (action.get("header") or {}).items()}


def _checked(remote: Remote, url: str) -> str:
    if url.startswith("https://") or origin(url) == origin(remote.url) or remote.hosts.of(remote.url):
        return url
    raise Problem("lfs", f"{remote.url} keeps its LFS objects at {origin(url)}, which is not HTTPS.")
