"""What a fresh workspace starts from. A child starts where its parent is, and no unpushed work is dropped unasked."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TypeVar

from pydantic import TypeAdapter, ValidationError

from sandboxd.checkouts.checkout import PushStatus, starts_elsewhere
from sandboxd.control.links.lender import LinkLender
from sandboxd.control.requests import GitIdentity, NewSandbox, Request, Spawn
from sandboxd.control.spend import storage
from sandboxd.control.work import trust
from sandboxd.errors import Conflict, Invalid, NotFound
from sandboxd.link.session import Link
from sandboxd.rules import access
from sandboxd.rules.sandboxes.sandbox import Project, Sandbox
from sandboxd.rules.sandboxes.source import Source
from sandboxd.rules.trees.thread import Thread
from sandboxd.store import projects
from sandboxd.store import sandboxes as rows
from sandboxd.store.accounts import users
from sandboxd.workspaces import Workspaces, repo_key, saving

T = TypeVar("T")


@dataclass(frozen=True)
class StartPoint:
    source: Source | None = None
    carry: str | None = None
    """An unclaimed blob of the sandbox's user."""
    git: GitIdentity | None = None
    """Who commits in a local parent's checkout."""
    saved: str | None = None
    saved_homes: str | None = None
    """For a fork: unclaimed blobs of the files and the conversation."""
    restricted: bool = False


class _Checkout(Request):
    remotes: dict[str, str]
    branch: str | None
    identity: dict[str, str]


async def origin(
    workspaces: Workspaces,
    lender: LinkLender,
    request: NewSandbox,
    project: Project | None,
    parent: Thread | None,
    carries: storage.Carries,
) -> StartPoint:
    spawn = request if isinstance(request, Spawn) else Spawn()
    if project is None:
        if request.ref or spawn.pr or spawn.carry:
            raise Invalid(
                "no_project", "a ref, a pull request or carried work needs a project; name one with --project"
            )
        return StartPoint()
    ref, found = request.ref, StartPoint(carry=spawn.carry if isinstance(spawn.carry, str) else None)
    sandbox = await lender.store.read(rows.get, parent.sandbox_id) if parent and parent.sandbox_id else None
    if parent and sandbox and not found.carry and (sandbox.kind == "host" or sandbox.project_id == project.id):
        ref, found = await _from_parent(workspaces, lender, spawn, project, parent, sandbox, carries)
    elif spawn.carry is True:
        raise Invalid("carry", "only a parent with a checkout of this project has work to carry; or upload some")
    pr = None if spawn.pr is None else str(spawn.pr)
    source = await workspaces.resolve(project.repo, ref or project.ref, pr)
    began = sandbox.source if sandbox else None
    if began and began.trust and (began.repo, began.commit) == (source.repo, source.commit) and not source.trust:
        source = replace(source, trust=began.trust, base=began.base)  # It may be on no branch, or vouched for.
    else:
        source = await trust.judge(lender.store, workspaces, source)
    if request.trust or (began and began.trust == "vouched" and began.commit == source.commit):
        source = trust.vouched(source)
    # An agent on a person's machine delegates with that person's token, but always under an external root.
    carry_trusted = request.trust or parent is None
    restricted = source.trust == "outside" or bool(parent and parent.restricted)
    return replace(found, source=replace(source, carry_trusted=carry_trusted, restricted=restricted))


async def _from_parent(
    workspaces: Workspaces,
    lender: LinkLender,
    spawn: Spawn,
    project: Project,
    parent: Thread,
    sandbox: Sandbox,
    carries: storage.Carries,
) -> tuple[str | None, StartPoint]:
    began = sandbox.source
    same_start = (began.commit if began.pr or not began.branch else began.branch) if began else None
    if sandbox.kind == "cloud" and not (sandbox.used or sandbox.carry):  # nothing has run there yet
        return spawn.ref or same_start, StartPoint()
    async with lender.use(sandbox) as link:
        here = await _describe(link, parent)
        remote = next((name for name, key in _keys(workspaces, here).items() if key == repo_key(project.repo)), None)
        found = StartPoint(git=GitIdentity(**here.identity) if here.identity and sandbox.kind == "host" else None)
        if remote is None and spawn.carry:
            raise Invalid("carry", f"no remote of the parent's checkout is {project.repo}")
        if starts_elsewhere(here.branch, spawn.ref, spawn.pr, bool(spawn.carry), spawn.from_remote) or not remote:
            return spawn.ref, found

        listing = await workspaces.mirror(project.repo).remote.list()
        others = [*listing.tags.values(), *([began.commit] if began and began.commit else [])]
        answer = await saving.ask(link, "standing", parent.cwd, remote=remote, branches=listing.branches, others=others)
        status = _checked(PushStatus, answer)
        if not (spawn.carry or spawn.from_remote):
            status.require_pushed()
        if spawn.carry and status.unpushed:
            async with workspaces.slots.take(parent.id), carries.new(parent.user) as blob:
                await saving.pack_for_child(link, parent.cwd, status.bases, blob.write)
                found = replace(found, carry=await blob.finish())
    if began and began.pr and status.unpushed and status.ref == began.branch:
        return same_start, found  # a fork's commits are on no branch here
    return status.ref or same_start, found


async def project_of(workspaces: Workspaces, lender: LinkLender, parent: Thread) -> Project | None:
    """The project of the checkout that a local thread works in. That thread has its user's choice of projects."""
    async with lender.use(await lender.store.read(rows.get, parent.sandbox_id or "")) as link:
        keys = _keys(workspaces, await _describe(link, parent))
    person = await lender.store.read(users.principal, parent.user)
    known = [
        item for item in await lender.store.read(projects.every) if person and access.may_use_project(person, item.id)
    ]
    for key in keys.values():
        if len(found := [project for project in known if repo_key(project.repo) == key]) > 1:
            names = ", ".join(project.name for project in found)
            raise Conflict(
                "ambiguous", f"several projects have this repository ({names}); start the parent with --project"
            )
        if found:
            return found[0]
    if keys:
        raise NotFound(
            "no_project", "no project has this checkout's remote; a person adds one with `sandboxd project add`"
        )
    return None


async def _describe(link: Link, parent: Thread) -> _Checkout:
    answer = await saving.ask(link, "describe", parent.cwd)
    return _checked(_Checkout, answer or {"remotes": {}, "branch": None, "identity": {}})


def _checked(kind: type[T], answer: object) -> T:
    try:
        return TypeAdapter(kind).validate_python(answer)
    except ValidationError:
        raise Conflict("git", "the parent's checkout cannot be read; name a start with --ref") from None


def _keys(workspaces: Workspaces, here: _Checkout) -> dict[str, str]:
    keys = {}
    for name, url in here.remotes.items():
        with suppress(Invalid):
            keys[name] = repo_key(workspaces.normalize(url))
    return keys
