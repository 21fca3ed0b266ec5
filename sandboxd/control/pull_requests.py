"""Publishing a thread's work as a pull request."""

from typing import Any

from sandboxd.control import threads
from sandboxd.control.plane import Plane
from sandboxd.control.preparing import source_of
from sandboxd.control.requests import Argument, Line, Request
from sandboxd.control.work import opened, sandbox_of
from sandboxd.errors import Conflict, Forbidden
from sandboxd.model import access
from sandboxd.model.access import Principal
from sandboxd.model.thread import Thread
from sandboxd.store import projects
from sandboxd.workspaces.proposing import propose

_LONGEST_BODY = 60_000  # GitHub takes 65,536 characters


class Proposal(Request):
    title: Line | None = None
    body: Argument | None = None
    force: bool = False
    """Replace commits on the pushed branch that the thread lacks."""


async def pull_request(plane: Plane, who: Principal, thread: Thread, proposal: Proposal) -> dict[str, Any]:
    """A push runs the repository's CI, so an agent needs the project's leave. A person does not."""
    access.require_worker(who, "open pull requests")
    sandbox = await sandbox_of(plane, thread)
    source, project = source_of(sandbox), await plane.store.read(projects.find, sandbox.project_id)
    if not (source and project and sandbox.branch):
        raise Conflict("no_project", f"thread {thread.id} has no project; get its work with `sandboxd thread pull`")
    if not access.may_use_project(who, project.id):
        raise Forbidden("forbidden", f"{who.name} is no member of project {project.name}")
    if who.thread and (not project.push or who.thread.read_only or who.thread.side):
        raise Forbidden("push", f"this thread may not push; a person can run `sandboxd thread pr {thread.id}`")
    if source.repo.startswith("file:"):
        raise Conflict("no_api", f"{source.repo} has no pull requests; get the work with `sandboxd thread pull`")
    if thread.active and not (who.thread and who.thread.id == thread.id):
        raise Conflict("busy", f"thread {thread.id} is still at work; wait for it, or stop it")

    output = await plane.store.read(threads.output, thread)
    fallback = {
        "title": thread.title[:250],
        "body": output.text[:_LONGEST_BODY] if thread.is_agent and output.complete else "",
    }
    text = proposal.model_dump(include={"title", "body"}, exclude_none=True)
    async with opened(plane, thread, commit=proposal.title or thread.title) as work:
        mirror = plane.workspaces.mirror(source.repo)
        return await propose(work, plane.workspaces.lfs, mirror, source, sandbox.branch, text, fallback, proposal.force)
