"""Git mirrors, checkouts, set-up and saved work."""

from sandboxd.workspaces.git_grant import GitGrant
from sandboxd.workspaces.remotes.urls import normalize, repo_key
from sandboxd.workspaces.service import Workspaces

__all__ = ["GitGrant", "Workspaces", "normalize", "repo_key"]
