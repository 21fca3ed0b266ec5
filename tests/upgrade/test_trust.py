"""What a release started from a pull request, or pushed, is not trusted after the upgrade."""

import pytest

from tests.trust.rig import FRESH, SECRET
from tests.upgrade.cases import stored

LOOK = "echo secret=${#SECRET}; cat .git/set-up-by"


@pytest.fixture(scope="module")
def maintainer(gitea):
    return gitea.user()


@pytest.fixture(scope="module")
def released_config(tmp_path_factory, gitea, maintainer):
    token_file = tmp_path_factory.mktemp("github") / "token"
    token_file.write_text(maintainer.token)
    return {"github": {"url": gitea.url, "api_url": gitea.api_url, "token_file": str(token_file)}}


def set_up_by(author):
    return {"setup.sh": f"echo {author} > .git/set-up-by\n"}


@stored
def shop(old, gitea, maintainer):
    repo = gitea.repo(maintainer, files=set_up_by("main"))
    project = old.post("/projects", repo=repo.url, setup="sh setup.sh", push=True)["id"]
    old.call("PUT", f"/projects/{project}/secrets/SECRET", json={"value": SECRET})
    fork = gitea.fork(repo, gitea.user())
    gitea.commit(fork, set_up_by("outsider"), branch="main", new_branch="idea")
    gitea.commit(repo, set_up_by("person"), branch="main", new_branch="feature")
    outside = old.run(
        f"{FRESH} --ref main --prompt true", project=project, pr=gitea.pull_request(repo, "idea", fork=fork)["number"]
    )
    rewrite = "echo 'echo agent > .git/set-up-by' > setup.sh; git commit -qam Agent; git push -q"
    own = old.run(rewrite, project=project, pr=gitea.pull_request(repo, "feature")["number"])
    old.delete(f"/sandboxes/{outside['sandbox_id']}")
    return project, outside, own


def test_an_outside_pull_requests_tree_is_restricted_and_a_pushed_branch_is_untrusted(upgraded, shop):
    project, outside, own = shop
    (child,) = upgraded.children(outside)
    assert [upgraded.thread(each)["restricted"] for each in (outside, child, own)] == [True, True, False]
    for thread in (outside, child):
        upgraded.tell(thread, LOOK)
        assert upgraded.output(upgraded.wait(thread))["text"] == "secret=0\nmain\n"
    pushed = upgraded.run(LOOK, project=project, ref=f"sandboxd/{own['sandbox_id']}")
    assert pushed["text"] == f"secret={len(SECRET)}\nperson\n"
