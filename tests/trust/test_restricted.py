"""A thread that starts from an outside pull request, and all that descends from it, gets no secret."""

import pytest

from sandboxd.scripted import Run, script
from tests.support.model import KEY_ENV
from tests.support.server import eventually
from tests.trust.rig import BOTH, FRESH, SECRET
from tests.workspaces.rig import Clone, inside

# Lengths, since a log masks the values.
LOOK = "echo secrets=${#SECRET}${#PACKAGE_TOKEN}"
EVERYWHERE = "cat /proc/[0-9]*/environ 2>/dev/null | tr '\\0' '\\n'; env; grep -rah deploy- /sandbox /run/sandboxd"


@pytest.fixture(scope="module")
def server(start_module_server, trust_config, session_model):
    sandbox = {"max": 1000, "spares": 1, "warm_harnesses": True}
    mcp = {"tickets": {"url": f"{session_model.url}/never-called"}}
    return start_module_server({**trust_config, "sandbox": sandbox, "mcp": mcp}, KEY_ENV)


def family(server, thread):
    return [thread, *(each for child in server.children(thread) for each in family(server, child))]


def test_no_descendant_gets_a_secret_whatever_it_spawns(server, gitea, shop):
    gitea.commit(
        shop.repo,
        {
            "setup.sh": shop.script("main")
            + "echo $SECRET | tee installed/written ~/written /tmp/written; export COPY=$SECRET\n"
        },
    )
    assert SECRET in inside(server, shop.run("true"), "cat installed/written")
    spare, (number, head, _) = shop.spare(), shop.outside_pull_request()
    other = server.post("/projects", repo=shop.repo.url, name=f"{shop.name}-other")["name"]
    shop.outside.heard.clear()

    root = shop.run(
        f"""
        {LOOK}; grep -c outsider setup.sh
        sandboxd thread spawn --provider claude --prompt {script(Run(LOOK))} > /dev/null
        {FRESH} --ref main --prompt '{FRESH} --prompt '"'"'{LOOK}'"'"'; {LOOK}' > /dev/null
        echo more > file; {FRESH} --carry --prompt '{LOOK}' > /dev/null
        """,
        pr=number,
    )
    assert "secrets=00\n2\n" in root["text"]
    server.wait(server.spawn(LOOK, sandbox_id=root["sandbox_id"], parent_id=root["id"]))
    members = family(server, root)
    assert len(members) == 6
    for member in members:
        assert member["restricted"] and member["sandbox_id"] != spare
        assert "secrets=00" in server.output(member)["text"]
    for sandbox_id in {member["sandbox_id"] for member in members}:
        assert SECRET not in server.exec(sandbox_id, EVERYWHERE)["stdout"]
    assert set(shop.outside.heard) == {"main/+"}
    assert "restricted" in server.cli("thread", "show", root["id"]).stdout

    open_sandbox = server.post("/sandboxes", project=shop.name)["id"]
    assert open_sandbox == spare
    itself = server.as_token(server.token_of(root))
    for who in (server, itself):
        for body in (
            {"where": "fresh", "project": other},
            {"where": "fresh", "trust": True},
            {"sandbox_id": open_sandbox},
            {"where": "local"},
        ):
            assert who.refused("POST", "/threads", provider="shell", parent_id=root["id"], **body)["status"] < 500
    assert len(family(server, root)) == 6

    server.delete(f"/sandboxes/{root['sandbox_id']}")
    server.tell(root, f"{LOOK}; cat installed/*")
    assert server.output(server.wait(root))["text"].split() == ["secrets=00", "main"]

    fork = server.wait(server.post(f"/threads/{root['id']}/fork", turn=1, prompt=f"{LOOK}; cat installed/* file"))
    assert fork["restricted"] and server.output(fork)["text"].split() == ["secrets=00", "main", "more"]
    by_id = shop.run(LOOK, ref=head)
    assert by_id["restricted"] and by_id["text"] == "secrets=00\n" and shop.authors() == {"main"}


def test_it_reaches_no_private_submodule_and_pushes_only_through_a_person(server, gitea, shop, tmp_path):
    library = gitea.repo(shop.repo.owner, files={"private": "x"})
    Clone(tmp_path, tmp_path).sh(f"""
        git clone -q {shop.repo.push_url} clone; cd clone; git submodule -q add ../{library.name} lib
        git -c user.name=A -c user.email=a@example.test commit -qm Library; git push -q
    """)
    server.call("PATCH", f"/projects/{shop.name}", json={"submodules": [library.url]})
    server.archive(shop.run("test -e lib/private"))  # So the project's store holds the submodule.
    number, _, _ = shop.outside_pull_request()
    thread = shop.run(
        f"""
        test ! -e lib/private; if git ls-remote {library.url} > /dev/null 2>&1; then exit 1; fi
        git commit -q --allow-empty -m Reviewed; git push 2>&1 || sandboxd thread pr $SANDBOXD_THREAD_ID 2>&1 || true
        """,
        pr=number,
    )
    assert "restricted" in thread["text"] and "may not push" in thread["text"]
    assert len(server.get(f"/projects/{shop.name}/refs")["branches"]) == 1

    pushed = shop.run(LOOK, ref=server.post(f"/threads/{thread['id']}/pr")["branch"])
    assert pushed["restricted"] and pushed["text"] == "secrets=00\n"

    # With the remote gone, the workspace is rebuilt from stored objects alone.
    server.delete(f"/sandboxes/{thread['sandbox_id']}")
    gitea.api("DELETE", f"/repos/{shop.repo.full_name}", shop.repo.owner)
    server.tell(thread, "git log -1 --format=%s; ls -A lib; ls .git/modules 2> /dev/null; true")
    assert server.output(server.wait(thread))["text"] == "Reviewed\n"


def test_an_outsiders_words_restrict_a_pull_request_between_the_projects_own_branches(server, gitea, shop):
    gitea.share(shop.repo, reader := gitea.user(), "read")
    gitea.commit(shop.repo, {"more": "x"}, branch="main", new_branch="feature")
    thread = shop.run(LOOK, pr=gitea.pull_request(shop.repo, "feature", author=reader)["number"])
    assert thread["restricted"] and thread["text"] == "secrets=00\n"

    server.call("PATCH", f"/projects/{shop.name}", json={"mcp": ["tickets"]})
    url = server.exec(thread, "printf %s $SANDBOXD_GATEWAY_URL")["stdout"] + "/mcp/tickets"
    server.tell(thread, f'curl -sS -w %{{http_code}} -H "authorization: Bearer $SANDBOXD_TOKEN" -d {{}} {url}')
    refusal = server.output(server.wait(thread))["text"]
    assert "does not get MCP server tickets; it is restricted" in refusal and refusal.endswith("403")


def test_a_person_vouches_for_one_commit_and_a_spare_is_moved_only_to_trusted_code(server, gitea, shop):
    parent = shop.run(shop.rewrite("agent"))
    spare = shop.spare()
    child = server.run("cat installed/by; grep -c agent setup.sh", parent_id=parent["id"], where="fresh", carry=True)
    assert (child["sandbox_id"], child["text"].split()) == (spare, ["main", "2"])

    once = f"{shop.script('outsider')}exit ${{FAIL:+1}}\n"
    number, head, fork = shop.outside_pull_request({"setup.sh": once})
    server.call("PUT", f"/projects/{shop.name}/secrets/FAIL", json={"value": "at first"})
    thread = server.run("true", project=shop.name, pr=number, trust=True)
    assert (thread["reason"], thread["restricted"]) == ("setup", False) and f"outsider/{BOTH}" in shop.outside.heard

    later = gitea.commit(fork, {"setup.sh": shop.script("unread")}, branch="idea")
    request = f"/repos/{shop.repo.full_name}/git/refs/pull/{number}/head"
    eventually(lambda: later in str(gitea.api("GET", request, shop.repo.owner)))
    server.delete(f"/projects/{shop.name}/secrets/FAIL")
    server.tell(thread, "git rev-parse HEAD")
    assert head in server.output(server.wait(thread))["text"]
    heir = server.run("cat installed/by", parent_id=thread["id"], where="fresh")
    assert (heir["text"], heir["restricted"]) == ("outsider\n", False)
    assert shop.authors() == {"main", "outsider"}


def test_its_agent_configuration_is_its_bases(server, gitea, shop, model):
    base = gitea.commit(shop.repo, {".claude/skills/ship/SKILL.md": "FROM-THE-BASE"})
    number, _, _ = shop.outside_pull_request(dict.fromkeys(["CLAUDE.md", ".claude/commands/new.md"], "AN-OUTSIDERS"))
    thread = shop.run("hello", provider="claude", pr=number)
    assert thread["status"] == "completed"
    assert "FROM-THE-BASE" in model.requests[-1].text and "AN-OUTSIDERS" not in model.requests[-1].text
    assert server.events(thread, "harness.configured")[0]["commit"] == base
