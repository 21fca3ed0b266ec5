"""A git host's refusals keep their own cause."""

from contextlib import nullcontext
from types import SimpleNamespace

import pytest
from yarl import URL

from sandboxd.config.egress import EgressConfig
from sandboxd.config.github import GitHubConfig
from sandboxd.errors import Problem
from sandboxd.workspaces.publish import pull_request
from sandboxd.workspaces.remotes import lfs
from sandboxd.workspaces.remotes.git_hosts import GitHosts
from sandboxd.workspaces.remotes.remote import Remote

REPO = "https://git.example.test/acme/app"


@pytest.mark.parametrize(("status", "says"), [(507, "507 Over quota"), (509, "509 Over quota"), (503, "not answer")])
async def test_a_spent_lfs_quota_is_no_outage(tmp_path, monkeypatch, status, says):
    async def body():
        yield b'{"message": "Over quota"}'

    hosts = GitHosts(GitHubConfig(), EgressConfig())
    answer = SimpleNamespace(status=status, headers={}, url=URL(REPO), content=SimpleNamespace(iter_any=body))
    monkeypatch.setattr(hosts, "request", lambda *_: nullcontext(answer))
    (tmp_path / "object").write_text("large")
    with pytest.raises(Problem, match=says):
        await lfs.Lfs().upload(Remote(REPO, hosts, None), "0" * 64, tmp_path / "object")
    await hosts.close()


@pytest.mark.parametrize(("status", "blames_token"), [(422, False), (403, True)])
def test_an_invalid_pull_request_is_not_blamed_on_the_token(status, blames_token):
    with pytest.raises(Problem, match="title is too long") as refused:
        pull_request._accepted(SimpleNamespace(url=REPO), status, {"errors": [{"message": "title is too long"}]})
    assert ("token" in refused.value.message) == blames_token
