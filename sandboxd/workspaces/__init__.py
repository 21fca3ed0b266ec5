"""Git mirrors, checkouts, set-up and saved work."""

from sandboxd.workspaces.service import Workspaces
from sandboxd.workspaces.source import GitGrant, Source
from sandboxd.workspaces.urls import normalize, repo_key

__all__ = ["GitGrant", "Source", "Workspaces", "normalize", "repo_key"]
