"""Git mirrors, checkouts, set-up and saved work."""

from sandboxd.workspaces.remotes.urls import normalize, repo_key
from sandboxd.workspaces.service import Workspaces
from sandboxd.workspaces.source import GitGrant, Source

__all__ = ["GitGrant", "Source", "Workspaces", "normalize", "repo_key"]
