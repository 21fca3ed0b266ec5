"""Which check a new thread has."""

from sandboxd.agents import Definition
from sandboxd.rules.sandboxes.sandbox import Project
from sandboxd.rules.trees.thread import Thread


def check_of(thread: Thread, asked: str | None, role: Definition | None, project: Project | None) -> str | None:
    """The caller's command, or else its agent's, or else its project's. An empty one means no check.

    A local thread has no wall around it, so it takes a default only from its own user's definition.
    """
    if asked is not None:
        return asked.strip() or None
    local = thread.where == "local"
    if role and role.check is not None and (not local or role.origins["check"] == "user"):
        return role.check or None
    changes_files = thread.is_agent and not (thread.read_only or thread.side)
    return project.check if project and changes_files and not local else None
