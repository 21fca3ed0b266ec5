"""Who may do what: the one rule behind REST, streams, MCP, the console and the gateway."""

from typing import Literal

from sandboxd.errors import Forbidden, NotFound
from sandboxd.rules.principal import Action as Action
from sandboxd.rules.principal import Principal as Principal
from sandboxd.rules.sandboxes.sandbox import Project, Sandbox
from sandboxd.rules.trees.thread import Thread
from sandboxd.rules.users import ADMIN as ADMIN
from sandboxd.rules.users import Role as Role


def check_thread(who: Principal, action: Action, thread: Thread, ancestors: list[str]) -> None:
    """Refuse an action on a thread that the caller may not do. One that the caller cannot see is not found."""
    allowed = _agent_may(who.thread, thread, ancestors) if who.thread else _person_may(who, thread)
    if not allowed:
        raise NotFound("unknown_thread", f"there is no thread {thread.id} that you can reach")
    if action not in allowed:
        raise Forbidden("forbidden", f"{who.name} may not {_VERBS[action]} thread {thread.id}")
    if who.thread and thread.delegated and action in ("read", "message") and not may_work(who, thread.project_id):
        raise Forbidden("other_project", f"thread {thread.id} is in a project to which {who.name} may not delegate")


_VERBS = {
    "read": "read the transcript of",
    "message": "send a message to",
    "spawn": "start a child of",
    "stop": "stop",
    "archive": "archive",
    "decide": "make a person's decision about",
    "act": "speak for",
}


def _agent_may(caller: Thread, thread: Thread, ancestors: list[str]) -> set[Action]:
    if caller.id == thread.id:
        return {"see", "read", "spawn", "act"}
    if caller.id in ancestors:
        allowed: set[Action] = {"see", "read", "message", "stop", "archive"}
    elif caller.side and caller.parent_id in ancestors:
        allowed = {"see", "read", "message"}
    elif caller.side and caller.parent_id == thread.id:
        allowed = {"see", "read"}
    else:
        return set()
    if thread.where == "local" and caller.sandbox_id != thread.sandbox_id:
        allowed.discard("message")
    return allowed


def _person_may(who: Principal, thread: Thread) -> set[Action]:
    everything: set[Action] = {"see", "read", "message", "spawn", "stop", "archive", "decide", "act"}
    if who.user == thread.user:
        return everything if may_work(who, thread.project_id) else {"see", "read", "stop", "archive"}
    if who.role == "admin":
        # A user's machine takes work from that user alone.
        return everything - {"message", "spawn", "decide", "act"} if thread.where == "local" else everything
    if who.role == "operator":
        return {"see", "stop", "read"} if who.reads_transcripts else {"see", "stop"}
    return set()


def reads_words(who: Principal, thread: Thread) -> bool:
    """Whether a caller who sees this thread may also read its title, question and errors."""
    return who.thread is not None or "read" in _person_may(who, thread)


def reads_sandbox_words(who: Principal, sandbox: Sandbox) -> bool:
    """Whether a caller who sees this sandbox may also read its errors, and the names that its user chose."""
    return who.user == sandbox.user or who.role == "admin" or who.reads_transcripts


def check_sandbox(who: Principal, action: Literal["see", "use", "delete"], sandbox: Sandbox) -> None:
    require_person(who, "reach sandboxes")
    if who.user == sandbox.user:
        if action == "use" and not may_work(who, sandbox.project_id):
            raise Forbidden("no_access", f"{who.name} may no longer work in sandbox {sandbox.id}")
        return
    if not who.sees_everyone:
        raise NotFound("unknown_sandbox", f"there is no sandbox {sandbox.id} that you can reach")
    if action != "see" and (who.role != "admin" or (action == "use" and (sandbox.kind == "host" or not sandbox.user))):
        raise Forbidden("forbidden", f"{who.name} may not {action} sandbox {sandbox.id}")


def may_use_project(who: Principal, project_id: str) -> bool:
    if who.thread:
        return project_id == who.thread.project_id or project_id in who.projects
    return who.role == "admin" or project_id in who.projects


def delegable_projects(thread: Thread, project: Project | None, owner: Principal) -> frozenset[str]:
    """The other projects in which a thread may start children: those that its project names and its user may use."""
    named = project.delegates_to if project and not thread.restricted else ()
    return frozenset(id for id in named if may_work(owner, id))


def may_work(who: Principal, project_id: str | None) -> bool:
    """Whether this person may run things in the project, or with none. Their threads may do no more than they."""
    return who.role != "operator" and (project_id is None or may_use_project(who, project_id))


def has_lost(before: Principal, now: Principal) -> bool:
    """Whether something that a caller was allowed earlier may be refused now."""
    demoted = now.role not in (before.role, "admin")
    return demoted or now.reads_transcripts < before.reads_transcripts or not now.projects >= before.projects


def check_user(who: Principal, action: Literal["see", "manage_tokens"], user: str) -> None:
    require_person(who, "reach users and their tokens")
    if who.user != user:
        if action == "see":
            require_operator(who, "see other users")
        else:
            require_admin(who, "manage another user's tokens")


def require_person(who: Principal, doing: str) -> None:
    if who.thread:
        raise Forbidden("person_only", f"only a person may {doing}, not a thread")


def require_worker(who: Principal, doing: str) -> None:
    """Refuse an operator, who may watch and stop work but start none."""
    if who.role == "operator":
        raise Forbidden("forbidden", f"an operator may not {doing}")


def require_operator(who: Principal, doing: str) -> None:
    if not who.sees_everyone:
        raise Forbidden("forbidden", f"only an administrator or an operator may {doing}")


def require_admin(who: Principal, doing: str) -> None:
    if who.thread or who.role != "admin":
        raise Forbidden("admin_only", f"only an administrator may {doing}")
