"""Showing a project's environment and its log, and dropping it."""

from sandboxd.control.auth import authorize
from sandboxd.control.views import ProjectView, View, project_view
from sandboxd.rules import access
from sandboxd.rules.access import Principal
from sandboxd.rules.ids import timestamp
from sandboxd.rules.sandboxes import environment as rules
from sandboxd.rules.sandboxes.environment import Environment, ProjectState
from sandboxd.rules.sandboxes.sandbox import Project
from sandboxd.store import projects
from sandboxd.store.base import Tx
from sandboxd.store.work import environments


class EnvironmentView(View):
    """A project's most recently built or cloned environment."""

    state: ProjectState
    id: str | None = None
    ref: str | None = None
    commit: str | None = None
    created_at: str | None = None
    detail: str | None = None
    """Why it failed, or which processes set-up left running."""
    log: str = ""
    """The end of what set-up printed, with secrets masked."""


def latest(tx: Tx, project: Project) -> Environment | None:
    known = rules.current(environments.of_project(tx, project.id), project.effective)
    if any(each.state == "building" for each in known):
        starting = environments.live_builders(tx)
        known = [each for each in known if each.state != "building" or each.builder in starting]
    return rules.latest(known)


def project_views(tx: Tx, *shown: Project) -> list[ProjectView]:
    """Projects as the API shows them, each with the state of its environment."""
    return [project_view(project, found.state if (found := latest(tx, project)) else "none") for project in shown]


def show(tx: Tx, who: Principal, project: Project) -> EnvironmentView:
    access.require_person(who, "read what set-up printed for others")
    authorize.require_project(who, project)
    if (found := latest(tx, project)) is None:
        return EnvironmentView(state="none")
    return EnvironmentView(
        state=found.state,
        id=found.id,
        ref=found.ref,
        commit=found.commit,
        created_at=timestamp(found.created_at),
        detail=found.detail,
        log=environments.log_of(tx, found.id),
    )


def reset(tx: Tx, who: Principal, project: Project) -> None:
    """Drop a project's environments and its spare, so that set-up next runs from nothing. Clones are unharmed."""
    access.require_admin(who, "reset a project's environment")
    projects.update(tx, project.id)
    environments.remove_of_project(tx, project.id)
