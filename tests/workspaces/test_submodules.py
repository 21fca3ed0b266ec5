"""The server's token reaches only the repositories that an administrator named for the project."""

import hashlib
import json

from tests.support.users import person
from tests.workspaces.rig import completed

LARGE = "large and private\n"


def add_submodule(clone, repo, path):
    clone.sh(f"git submodule -q add ../{repo.name}.git {path}; git commit -qm {path}; git push -q")


def test_a_listed_private_repository_stays_out_of_reach_until_it_is_named(server, gitea, owner, project, clone, clones):
    public, other = gitea.repo(owner, private=False, files={"a": "public\n"}), gitea.repo(owner, files={"b": "b\n"})
    clones(other).sh(f"git lfs track '*.dat'; printf '{LARGE}' > x.dat; git add .; git commit -qm Large; git push -q")
    completed(server, "cat x.dat", project=server.post("/projects", repo=other.url)["id"])  # The server now has both.
    add_submodule(clone, public, "open")
    member = person(server, projects=[project])
    thread = member.run("cat open/a", project=project)
    assert member.output(thread)["text"] == "public\n"

    add_submodule(outer := clones(public), other, "nested")
    add_submodule(clone, other, "direct")
    through = f"$SANDBOXD_GATEWAY_URL/git/{other.url.replace('://', '/')}"
    large = f"{through}/info/lfs/objects/{hashlib.sha256(LARGE.encode()).hexdigest()}/{len(LARGE)}"
    for attempt in (
        f"git clone {other.url} /tmp/b",
        "git pull -q origin main; git submodule update --init",
        f"curl -sS --noproxy '*' {large}",
        f"curl -sS --noproxy '*' -d 0000 {through}/git-upload-pack",
    ):
        done = member.exec(thread, attempt)
        assert "--submodule" in done["stdout"] + done["stderr"] and LARGE not in done["stdout"], done
    failed = member.run("true", project=project)
    assert failed["reason"] == "checkout" and "--submodule" in failed["detail"]
    assert member.refused("POST", "/repositories/check", repo=other.url)["status"] == 403

    commit = outer.sh("git rev-parse HEAD")
    clone.sh(f"git rm -q direct; git update-index --cacheinfo 160000,{commit},open; git commit -qm Nest; git push -q")
    outer.sh("git rm -q nested; git commit -qm Gone; git push -q")  # Only the pinned commit lists it now.
    clone.ok(server, "project", "set", project, "--submodule", other.full_name)
    assert completed(server, "cat open/nested/x.dat", project=project)["text"] == LARGE
    clone.ok(server, "project", "set", project, "--no-submodule", other.full_name)
    assert "--submodule" in member.exec(thread, f"git ls-remote {other.url}")["stderr"]


def test_project_add_checks_the_repository_and_proposes_its_private_submodules(server, gitea, owner, repo, clones):
    public, outer, inner = (gitea.repo(owner, private=bool(number), files={"a": "a\n"}) for number in range(3))
    add_submodule(middle := clones(outer), inner, "inner")
    add_submodule(clone := clones(repo), outer, "outer")
    add_submodule(clone, public, "public")
    middle.sh("git rm -q inner; git commit -qm Gone; git push -q")
    missing = clone.cli(server, "project", "add", f"{owner.name}/absent")
    assert missing.returncode != 0 and "does not exist" in missing.stderr
    assert not server.get("/projects", repo=f"{owner.name}/absent")["items"]

    asked = clone.cli(server, "project", "add", "--json", "--submodule", outer.full_name)
    assert json.loads(asked.stdout)["submodules"] == [outer.url.removesuffix(".git")]
    assert f"outer/inner: {inner.url.removesuffix('.git')}" in asked.stderr and public.name not in asked.stderr
    clone.ok(server, *asked.stderr.partition("you run: sandboxd ")[2].split())
    agreed = json.loads(clone.ok(server, "project", "add", "--json", "--yes", "--name", f"{repo.name}-all"))
    assert agreed["submodules"] == server.get(f"/projects/{repo.name}")["submodules"]
    assert completed(server, "cat outer/inner/a public/a", project=agreed["id"])["text"] == "a\na\n"
