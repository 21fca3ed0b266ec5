"""Publishing a thread's work as a pull request."""

from typing import Literal

from sandboxd.control.auth.authorize import ThreadGrant
from sandboxd.control.links.lender import LinkLender
from sandboxd.control.requests import Argument, Line, Request
from sandboxd.control.threads import thread_actions
from sandboxd.control.work import push_policy
from sandboxd.control.work.snapshots import opened, sandbox_of
from sandboxd.control.work.trust import StoredPushLog
from sandboxd.control.work.work_storage import WorkStorage
from sandboxd.errors import Conflict, Forbidden
from sandboxd.rules import access
from sandboxd.rules.access import Principal
from sandboxd.store import projects
from sandboxd.store.work import carried
from sandboxd.workspaces.publish.carried import Holds
from sandboxd.workspaces.publish.outgoing import Outgoing, some
from sandboxd.workspaces.publish.pull_request import Draft, PullRequest, outgoing_of, propose
from sandboxd.workspaces.publish.review import version
from sandboxd.workspaces.work import Work

_LONGEST_BODY = 60_000  # GitHub takes 65,536 characters


class Proposal(Request):
    title: Line | None = None
    body: Argument | None = None
    force: bool = False
    """Replace other people's commits on the pushed branch. Only a person may."""
    carried: Literal["include", "omit"] | None = None
    """Whether to publish files that were carried uncommitted. If there are any, one of the two must be given."""
    expect: Line | None = None
    """The `version` of a diff. If the work has changed since, nothing is published."""


async def pull_request(saves: WorkStorage, lender: LinkLender, grant: ThreadGrant, proposal: Proposal) -> PullRequest:
    """Push a thread's work and open or update its pull request.

    A push runs the repository's CI, so an agent, unlike a person, may do this only if the project allows pushes.
    """
    who, thread = grant.who, grant.require("read")
    access.require_worker(who, "open pull requests")
    sandbox = await sandbox_of(lender.store, grant)
    source, project = sandbox.source, await lender.store.read(projects.find, sandbox.project_id)
    if not (source and project and sandbox.branch):
        raise Conflict("no_project", f"thread {thread.id} has no project; get its work with `sandboxd thread pull`")
    if not access.may_use_project(who, project.id):
        raise Forbidden("forbidden", f"{who.name} is no member of project {project.name}")
    if who.thread and (not project.push or sandbox.restricted or who.thread.read_only or who.thread.side):
        raise Forbidden("push", f"this thread may not push; a person can run `sandboxd thread pr {thread.id}`")
    if source.repo.startswith("file:"):
        raise Conflict("no_api", f"{source.repo} has no pull requests; get the work with `sandboxd thread pull`")
    if thread.active and not (who.thread and who.thread.id == thread.id):
        raise Conflict("busy", f"thread {thread.id} is still at work; wait for it, or stop it")

    output = await lender.store.read(thread_actions.output, grant)
    fallback = {
        "title": thread.title[:250],
        "body": output.text[:_LONGEST_BODY] if thread.is_agent and output.complete else "",
    }
    text = proposal.model_dump(include={"title", "body"}, exclude_none=True)
    mirror, holds = saves.workspaces.mirror(source.repo), await push_policy.holds_of(saves, lender, sandbox)
    if holds.each or proposal.expect:  # before anything is committed, so that a refusal leaves the workspace as it was
        async with opened(saves, lender, sandbox) as work:
            await _require_version(work, proposal.expect)
            await _decide(who, holds, outgoing_of(work, await mirror.refresh(), source), proposal)
    async with opened(saves, lender, sandbox, commit=proposal.title or thread.title) as work:
        await _require_version(work, proposal.expect, committed=True)
        outgoing, approved = await _decide(who, holds, outgoing_of(work, await mirror.refresh(), source), proposal)
        draft, force = Draft(work, outgoing, sandbox.branch, text, fallback), proposal.force and not who.thread
        log = StoredPushLog(lender.store)
        made = await propose(draft, mirror, saves.workspaces.lfs, source, log, force)
    if approved:
        await lender.store.write(carried.approve, sandbox.id, approved)
    return made


async def _require_version(work: Work, expected: str | None, *, committed: bool = False) -> None:
    """Refuse if the work has changed since the `expected` diff.

    Once what was left is `committed`, the files are the same and the last commit is a new one.
    """
    if expected and expected != (now := await version(work)) and not (committed and expected[:20] == now[:20]):
        raise Conflict("changed", "The work has changed since that diff. Read it again.")


async def _decide(who: Principal, holds: Holds, outgoing: Outgoing, proposal: Proposal) -> tuple[Outgoing, list[str]]:
    """What to push, and the carried files that this says yes to."""
    if not (paths := await holds.paths(outgoing)):
        return outgoing, []
    if proposal.carried == "omit":
        outgoing = await holds.leave_out(outgoing)
        if changed := await holds.paths(outgoing):
            fix = (
                "Publish them with --include-carried, or tell the thread to take them out of its work and its commits."
            )
            raise Conflict("carried_changed", f"The thread has changed these carried files: {some(changed)}. {fix}")
        return outgoing, []
    if proposal.carried is None:
        fix = "Publish them with --include-carried, or go without them with --omit-carried (the field `carried`)."
        raise Conflict("carried", f"These files were uncommitted when they were carried: {some(paths)}. {fix}")
    if who.thread and (personal := await holds.personal.paths(outgoing)):
        fix = "Only a person may publish them; go without them with --omit-carried."
        raise Forbidden("carried", f"These files were carried uncommitted from a person: {some(personal)}. {fix}")
    return outgoing, paths
