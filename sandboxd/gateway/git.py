"""Git's smart HTTP protocol for sandboxes, under `/git/<scheme>/<host>/<path>`. No token passes this way."""

import json
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from pathlib import Path

from aiohttp import web

from sandboxd.errors import Conflict, Forbidden, Invalid, NotFound, Problem, TooLarge
from sandboxd.workspaces import GitGrant, Workspaces, pktline, repo_key
from sandboxd.workspaces.git import CHUNK, GitFailed
from sandboxd.workspaces.publish import pushing
from sandboxd.workspaces.publish.outgoing import Outgoing, some
from sandboxd.workspaces.remotes import lfs
from sandboxd.workspaces.remotes.mirror import Mirror
from sandboxd.workspaces.remotes.remote import HEADS
from sandboxd.workspaces.remotes.repository_access import naming_advice

_PATH = re.compile(r"/git/(https?|file|ssh|scp)/(.+?)/(info/refs|git-upload-pack|git-receive-pack|info/lfs/.+)")
_OBJECT = re.compile(r"info/lfs/objects/([0-9a-f]{64})/([0-9]{1,12})")
_OID = re.compile(r"[0-9a-f]{64}")
_COMMAND = re.compile(r"([0-9a-f]{40}) ([0-9a-f]{40}) ([^\0]+)(?:\0.*)?")
_NOTHING = "0" * 40
_CARRIED_FIX = "Take them out of the commits, or ask for `sandboxd thread pr ID --include-carried`."
_RESTRICTED = "This sandbox is restricted, since it began from an outsider's code."
_LARGEST_REQUEST = 16 * 2**20
_LARGEST_BATCH = 10_000
_LARGEST_OBJECT = 5 * 2**30  # GitHub's own limit

MayReach = Callable[[str], Awaitable[bool]]
"""Whether the sandbox's egress allows a URL's host."""


async def handle(
    request: web.BaseRequest, grant: GitGrant, workspaces: Workspaces, may_reach: MayReach
) -> web.StreamResponse:
    try:
        return await _route(request, grant, workspaces, may_reach)
    except Problem as problem:
        if "/info/lfs/" in request.path:
            return web.json_response({"message": problem.message}, status=problem.status, content_type=lfs.MEDIA_TYPE)
        return web.Response(text=f"{problem.message}\n", status=problem.status)  # git shows plain text


async def _route(
    request: web.BaseRequest, grant: GitGrant, workspaces: Workspaces, may_reach: MayReach
) -> web.StreamResponse:
    if not (parts := _PATH.fullmatch(request.rel_url.raw_path)):
        raise NotFound("not_git", "This is not a request of git's smart HTTP protocol.")
    scheme, address, action = parts.groups()
    url = workspaces.normalize(f"git@{address}" if scheme == "scp" else f"{scheme}://{address}")
    service = request.query.get("service") if action == "info/refs" else action
    if service == "git-receive-pack":
        branch = _push_branch(grant, url)
        mirror = workspaces.mirror(grant.repo)
        return await (_offer_push(mirror) if action == "info/refs" else _receive_pack(request, grant, mirror, branch))

    found = await workspaces.reach.find(grant, url)
    if found is None:
        if action == "info/refs" and url.startswith("https:") and await may_reach(url):
            # A public dependency, perhaps. Git goes there by itself, with no token and as far as egress allows.
            return web.Response(status=302, headers={"Location": f"{url}/info/refs?service=git-upload-pack"})
        advice = _RESTRICTED if grant.restricted else naming_advice(url)
        raise Forbidden("other_repo", f"{url} is not one of this project's repositories. {advice}")
    if service == "git-upload-pack":
        return await (_offer_fetch(request, found) if action == "info/refs" else _upload_pack(request, found))
    if action == "info/lfs/objects/batch":
        return await _lfs_batch(request, grant, workspaces.lfs, found)
    if (item := _OBJECT.fullmatch(action)) and request.method == "GET":
        return web.FileResponse(await workspaces.lfs.download(found, item[1], int(item[2])))
    if item and request.method == "PUT":
        _push_branch(grant, url)
        await _check_lfs(grant, {item[1]})
        return await _lfs_upload(request, workspaces.lfs, found, item[1], int(item[2]))
    raise NotFound("not_git", "The gateway does not serve this request.")


def _push_branch(grant: GitGrant, url: str) -> str:
    if repo_key(url) != repo_key(grant.repo):
        fix = "A child in that repository's project can change it: `sandboxd thread spawn --project NAME`."
        raise Forbidden("push", f"A sandbox may push only to its project's repository, {grant.repo}. {fix}")
    if grant.restricted:
        fix = "Commit your work: a person publishes it with `sandboxd thread pr`."
        raise Forbidden("push", f"{_RESTRICTED} {fix}")
    if grant.push_branch is None:
        raise Forbidden(
            "push",
            "This project does not let agents push. Commit your work: a person gets it with `sandboxd thread pull` "
            "or `sandboxd thread pr`, or allows pushes with `sandboxd project set NAME --push`.",
        )
    return grant.push_branch


def _version(request: web.BaseRequest) -> dict[str, str]:
    return {"GIT_PROTOCOL": "version=2"} if "version=2" in request.headers.get("Git-Protocol", "") else {}


def _answer(kind: str, body: bytes) -> web.Response:
    return web.Response(body=body, content_type=f"application/x-git-{kind}")


async def _offer_fetch(request: web.BaseRequest, mirror: Mirror) -> web.Response:
    """Refreshes the mirror and answers git's opening request. Every fetch begins here."""
    await mirror.refresh()
    if _version(request):
        body = pktline.encode("version 2\n", "ls-refs\n", "fetch=shallow filter\n") + pktline.FLUSH
    else:
        body = pktline.encode("# service=git-upload-pack\n") + pktline.FLUSH
        async with mirror.git.stream(None, *_serve(mirror, []), "--advertise-refs") as chunks:
            body += b"".join([chunk async for chunk in chunks])
    return _answer("upload-pack-advertisement", body)


def _serve(mirror: Mirror, current: list[str]) -> list[str]:
    """The arguments of `git upload-pack` for this mirror.

    Pull requests stay hidden unless they were fetched just now.
    """
    hidden = ["refs/pull", *(f"!{ref}" for ref in current)]
    options = [word for ref in hidden for word in ("-c", f"uploadpack.hideRefs={ref}")]
    return [*options, "upload-pack", "--stateless-rpc", str(mirror.path)]


async def _upload_pack(request: web.BaseRequest, mirror: Mirror) -> web.StreamResponse:
    body = await _read(request)
    pulls = {ref.decode() for ref in re.findall(rb"ref-prefix (refs/pull/[0-9]+/(?:head|merge))\n", body)[:20]}
    current = [ref for ref in pulls if await mirror.fetch(f"+{ref}:{ref}")]
    response = web.StreamResponse(headers={"Content-Type": "application/x-git-upload-pack-result"})
    with suppress(GitFailed, ConnectionError):  # upload-pack tells the client itself
        await response.prepare(request)
        async with mirror.git.stream(None, *_serve(mirror, current), stdin=body, env=_version(request)) as chunks:
            async for chunk in chunks:
                await response.write(chunk)
    return response


async def _offer_push(mirror: Mirror) -> web.Response:
    refs = [f"{sha} {name}" for name, sha in sorted((await mirror.refresh()).refs.items())]
    first, *others = refs or [f"{_NOTHING} capabilities^{{}}"]
    listed = pktline.encode(f"{first}\0report-status delete-refs ofs-delta\n", *(f"{ref}\n" for ref in others))
    greeting = pktline.encode("# service=git-receive-pack\n") + pktline.FLUSH
    return _answer("receive-pack-advertisement", greeting + listed + pktline.FLUSH)


async def _receive_pack(request: web.BaseRequest, grant: GitGrant, mirror: Mirror, branch: str) -> web.Response:
    head = b""
    while len(head) < 2**20 and (chunk := await request.content.read(CHUNK)):
        head += chunk
    try:
        texts, start = pktline.decode(head)
    except ValueError:
        raise Invalid("push", f"This is not a push of {branch}.") from None
    commands = [match for text in texts if (match := _COMMAND.fullmatch(text))]
    if not commands:  # before a large push, git probes with an empty one
        return _answer("receive-pack-result", b"")

    async def pack() -> AsyncIterator[bytes]:
        yield start
        async for chunk in request.content.iter_chunked(CHUNK):
            yield chunk

    verdict = "ok {}"
    try:
        if [command[3] for command in commands] != [HEADS + branch]:
            raise Forbidden("push", f"this sandbox may push only its own branch: git push origin HEAD:{branch}")
        old, new = (sha.replace(_NOTHING, "") for sha in commands[0].group(1, 2))
        async with mirror.borrow() as repository:
            if new:
                await pushing.take_pack(mirror.git, repository, pack(), pushing.LARGEST_PUSH)
            await _check_push(grant, mirror, repository, old, new)
            assert grant.push_log
            await pushing.push(mirror, repository, new, branch, old, grant.push_log)
    except Problem as problem:
        verdict = "ng {} " + " ".join(problem.message.split())
        async for _ in pack():  # git reads the answer only once it has sent everything
            pass
    report = [verdict.replace("{}", command[3], 1) + "\n" for command in commands]
    return _answer("receive-pack-result", pktline.encode("unpack ok\n", *report) + pktline.FLUSH)


async def _check_push(grant: GitGrant, mirror: Mirror, repository: Path, old: str, new: str) -> None:
    """Refuses a push that would publish a carried file without consent, or erase someone else's commit."""
    listing = await mirror.refresh()
    if old != listing.branches.get(grant.push_branch or "", ""):
        raise Conflict("diverged", "the branch has moved; fetch it, then try again")
    outgoing = Outgoing(mirror.git, repository, new, list(listing.refs.values()))
    if new and (paths := await (await grant.holds()).paths(outgoing)):
        raise Forbidden(
            "carried", f"these files were uncommitted when they were carried: {some(paths)}. {_CARRIED_FIX}"
        )
    assert grant.push_log
    if lost := await pushing.erased(mirror.git, repository, old, new, listing.trunk, grant.push_log):
        raise Conflict("diverged", f"this would erase someone else's commits: {some(lost)}. Merge or rebase on them.")


async def _check_lfs(grant: GitGrant, oids: set[str]) -> None:
    """Refuses the upload of an LFS file that was carried uncommitted. Git sends LFS files before it asks to push."""
    if oids & (await grant.holds()).lfs:
        raise Forbidden("carried", f"An LFS file of this push was uncommitted when it was carried. {_CARRIED_FIX}")


async def _lfs_batch(request: web.BaseRequest, grant: GitGrant, transfers: lfs.Lfs, mirror: Mirror) -> web.Response:
    """Passes the batch on as one, and points every transfer at the gateway: the host's own links hold credentials."""
    try:
        batch = json.loads(await _read(request))
        operation = "upload" if batch["operation"] == "upload" else "download"
        sizes = {item["oid"]: int(item["size"]) for item in batch["objects"]}
        if not all(_OID.fullmatch(oid) and size >= 0 for oid, size in sizes.items()):
            raise ValueError
    except (ValueError, KeyError, TypeError, OverflowError):
        raise Invalid("lfs", "This is not an LFS batch request.") from None
    if len(sizes) > _LARGEST_BATCH:
        raise TooLarge("too_large", f"An LFS batch may name at most {_LARGEST_BATCH} objects.")
    wanted = set(sizes)
    if operation == "upload":
        _push_branch(grant, mirror.remote.url)
        wanted = set(await transfers.expect_uploads(mirror.remote, sizes))
        await _check_lfs(grant, wanted)
    else:
        await transfers.expect_downloads(mirror, sizes)
    base = f"http://{request.host}{request.rel_url.raw_path.removesuffix('/batch')}"
    objects = [
        {"oid": oid, "size": size, "authenticated": True}
        | ({"actions": {operation: {"href": f"{base}/{oid}/{size}"}}} if oid in wanted else {})
        for oid, size in sizes.items()
    ]
    return web.json_response({"transfer": "basic", "objects": objects}, content_type=lfs.MEDIA_TYPE)


async def _lfs_upload(
    request: web.BaseRequest, transfers: lfs.Lfs, mirror: Mirror, oid: str, size: int
) -> web.Response:
    if size > _LARGEST_OBJECT:
        raise TooLarge("too_large", f"An LFS object may have at most {_LARGEST_OBJECT} bytes.")
    async with mirror.borrow() as folder:
        await lfs.receive(request.content.iter_chunked(CHUNK), oid, size, folder / oid)
        await transfers.upload(mirror.remote, oid, folder / oid)
    return web.Response()


async def _read(request: web.BaseRequest) -> bytes:
    body = bytearray()
    async for chunk in request.content.iter_chunked(CHUNK):
        body += chunk
        if len(body) > _LARGEST_REQUEST:
            raise TooLarge("too_large", f"A git request may have at most {_LARGEST_REQUEST} bytes.")
    return bytes(body)
