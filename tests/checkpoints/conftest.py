"""The fixtures of the workspace tests: a git host, a server that knows it, and a person's clones."""

from tests.workspaces.conftest import clone, clones, github, owner, project, repo, server, token_file

__all__ = ["clone", "clones", "github", "owner", "project", "repo", "server", "token_file"]
