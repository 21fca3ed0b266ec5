"""Proposes a project's settings from its repository's default branch."""

from sandboxd.control.projects import devcontainer
from sandboxd.control.requests import Line, Request
from sandboxd.devcontainers.proposal import Proposal as Proposal
from sandboxd.devcontainers.proposal import propose
from sandboxd.rules import access
from sandboxd.rules.access import Principal
from sandboxd.workspaces import Workspaces


class ProposalRequest(Request):
    repo: Line


async def of_repository(workspaces: Workspaces, who: Principal, request: ProposalRequest) -> Proposal:
    access.require_admin(who, "check repositories")
    mirror = workspaces.mirror(repo := workspaces.normalize(request.repo))
    if not (commit := (await mirror.refresh()).trunk):
        return Proposal()
    return await devcontainer.examine(mirror, commit, lambda files: propose(files, devcontainer.folder_name(repo)))
