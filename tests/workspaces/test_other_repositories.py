"""More than one repository: others that a project reads, and projects to which its threads delegate."""

import json
import shlex

import pytest

from sandboxd.scripted import Run, Say, Write, script
from tests.support.certificates import write_certificates
from tests.support.model import KEY_ENV, upstreams
from tests.support.server import NOTHING_AHEAD, SAY_TOKEN, eventually, token_in
from tests.support.users import person
from tests.workspaces.rig import completed, inside

LOCKED = "https://localhost:8443"
"""A git host in the server's configuration, which a test plays on a sandbox's own loopback."""
WANTS_A_LOGIN = """
import http.server, os, ssl

class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(401)
        self.send_header("WWW-Authenticate", 'Basic realm="git"')
        self.end_headers()

context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain("/tmp/host.pem")
host = http.server.HTTPServer(("127.0.0.1", 8443), Handler)
host.socket = context.wrap_socket(host.socket, server_side=True)
if not os.fork():
    host.serve_forever()
"""


@pytest.fixture(scope="module")
def server(start_module_server, github, token_file, session_model):
    others = [{"url": LOCKED, "api_url": f"{LOCKED}/api/v1", "token_file": str(token_file)}]
    config = {"github": {**github, "others": others}, "upstreams": upstreams(session_model), "sandbox": NOTHING_AHEAD}
    return start_module_server(config, KEY_ENV)


def add(server, repo, **settings):
    return server.post("/projects", repo=repo.url, **settings)["name"]


def test_a_lead_lands_a_change_in_two_repositories_with_a_child_in_each(server, gitea, owner, model):
    repos = [gitea.repo(owner, files={"name": f"{name}\n"}) for name in ("app", "lib")]
    app, lib = (add(server, repo, push=True) for repo in repos)
    for project, secret in ((app, "app-0123456789"), (lib, "lib-0123456789012345")):
        server.call("PUT", f"/projects/{project}/secrets/KEY", json={"value": secret})
    assert f"in {lib}" in server.cli("project", "set", app, "--delegate-to", lib).stdout
    member = person(server, projects=[app, lib])

    work = script(Write("change", "new\n"), Run("echo $(cat name) ${#KEY} > saw"), Say("Changed."))
    lead = member.run(
        script(
            Run(f"""set -e
                a=$(sandboxd thread spawn --provider codex --where fresh --title App --prompt {work})
                b=$(sandboxd thread spawn --provider pi --project {lib} --title Lib --prompt {work})
                sandboxd thread wait $a $b; sandboxd thread pr $a; sandboxd thread pr $b"""),
            Say("Both are open."),
        ),
        provider="claude",
        project=app,
    )
    assert lead["status"] == "completed", lead
    children = {child["project"]: child for child in member.children(lead)}
    for repo, project, saw in zip(repos, (app, lib), ("app 14\n", "lib 20\n"), strict=True):
        path = f"/repos/{repo.full_name}"
        [pull] = gitea.api("GET", f"{path}/pulls", owner)
        assert pull["head"]["ref"] == f"sandboxd/{children[project]['sandbox_id']}"
        merge = {
            "url": f"{path}/pulls/{pull['number']}/merge",
            "json": {"Do": "merge"},
            "auth": (owner.name, owner.token),
        }
        eventually(lambda merge=merge: gitea.http.post(**merge).is_success, what="the merge")
        files = [gitea.http.get(f"{path}/raw/{name}", auth=merge["auth"]).text for name in ("change", "saw")]
        assert files == ["new\n", saw]

    assert any(f"--project NAME` starts a child in another repository: {lib}" in call.system for call in model.requests)
    spent = {row["label"]: row["cost_usd"] for row in member.get("/usage", by="project")["items"]}
    assert spent[lib] == pytest.approx(children[lib]["usage"]["cost_usd"]) and spent[lib] > 0
    assert person(server, projects=[lib]).refused("GET", f"/threads/{children[lib]['id']}")["status"] == 404


def test_delegation_needs_the_setting_and_membership_and_ends_with_either(server, gitea, owner, repo, project):
    lib = add(server, gitea.repo(owner, files={"name": "lib\n"}))
    member = person(server, projects=[project])
    lead = member.run(SAY_TOKEN, project=project)
    agent = server.as_token(token_in(lead["text"]))

    def refusal(**body):
        return agent.refused("POST", "/threads", provider="shell", **{"project": lib, **body})

    def join():
        server.call("PUT", f"/projects/{lib}/members/{member.name}")

    join()
    assert f"sandboxd project set {project} --delegate-to" in refusal()["detail"]
    assert refusal(project="absent")["detail"] == refusal()["detail"].replace(lib, "absent")
    assert member.refused("PATCH", f"/projects/{project}", add_delegates_to=[lib])["status"] == 403
    assert server.refused("PATCH", f"/projects/{project}", add_delegates_to=["absent"])["code"] == "unknown_project"
    server.call("PATCH", f"/projects/{project}", json={"add_delegates_to": [lib]})
    assert {item["name"] for item in agent.get("/projects")["items"]} == {project, lib}
    assert (refusal(where="shared")["code"], refusal(carry=True)["code"]) == ("where", "carry")
    server.post("/pause", project=lib)
    assert refusal()["code"] == "paused"
    server.post("/resume", project=lib)

    child = agent.run(
        f"cat name; sandboxd thread spawn --provider shell --project {project} --prompt true", project=lib
    )
    assert child["text"].startswith("lib\n") and "--delegate-to" in json.dumps(member.events(child))  # One way only.

    def is_found():
        return child["id"] in [found["id"] for found in agent.get("/threads", search="lib")["items"]]

    def is_cut_off():
        assert not is_found()
        path = f"/threads/{child['id']}"
        asked = [
            ("GET", f"{path}/diff", {}),
            ("GET", f"{path}/output", {}),
            ("POST", f"{path}/messages", {"text": "ls"}),
        ]
        codes = {agent.refused(method, url, **body)["code"] for method, url, body in asked}
        return codes == {"other_project"} and refusal()["code"] == "unknown_project" and agent.thread(child)

    server.delete(f"/projects/{lib}/members/{member.name}")
    assert is_cut_off()
    join()
    assert agent.output(child)["text"].startswith("lib\n") and is_found()
    assert server.cli("project", "set", project, "--no-delegate-to", lib).returncode == 0
    assert is_cut_off() and member.output(child)["text"].startswith("lib\n")

    gone = add(server, repo, name=f"{project}-gone")
    server.call("PATCH", f"/projects/{project}", json={"delegates_to": [gone, project]})
    server.delete(f"/projects/{gone}")
    assert server.get(f"/projects/{project}")["delegates_to"] == []


def test_a_restricted_thread_gets_no_other_repository_or_project(server, gitea, owner, repo):
    other = gitea.repo(owner, files={"name": "lib\n"})
    lib = add(server, other)
    project = add(server, repo, submodules=[other.url], delegates_to=[lib])
    gitea.commit(fork := gitea.fork(repo, gitea.user()), {"more": "x"}, branch="main", new_branch="change")
    attempts = f"""
        git ls-remote {other.url} 2>&1 || true
        sandboxd thread spawn --provider shell --project {lib} --prompt true 2>&1 || true
    """
    thread = completed(server, attempts, project=project, pr=gitea.pull_request(repo, "change", fork=fork)["number"])
    assert thread["text"].count("is restricted") == 2 and not server.children(thread)


def test_a_private_dependency_by_ssh_names_the_setting_and_then_installs(server, gitea, owner, project, tmp_path):
    library = gitea.repo(owner, files={"package.json": '{"name": "library", "version": "1.0.0"}'})
    thread, path = completed(server, "true", project=project), f"{library.full_name}.git"
    install = "mkdir -p /tmp/app; cd /tmp/app; npm install --no-audit --no-fund {} 2>&1".format

    def says(script):
        done = server.exec(thread, script)
        assert done["exit_code"] != 0
        return done["stdout"] + done["stderr"]

    assert "sandboxd project set NAME --read http" in says(f"git ls-remote git@127.0.0.1:{path}")
    assert f"--read {LOCKED}/acme/lib" in says("git ls-remote git@localhost:acme/lib.git")

    # Where the host is allowed, git is sent on to it, and is asked for a login.
    write_certificates(tmp_path)
    pem = (tmp_path / "cert.pem").read_text() + (tmp_path / "key.pem").read_text()
    inside(server, thread, f"echo '{pem}' > /tmp/host.pem")
    server.wait(server.tell(thread, f"python3 -c {shlex.quote(WANTS_A_LOGIN)} > /dev/null 2>&1") and thread)
    assert (
        server.cli("project", "set", project, "--allow", "localhost", "--read", f"git@127.0.0.1:{path}").returncode == 0
    )
    refused = says(f"export GIT_SSL_NO_VERIFY=1; {install('git+ssh://git@localhost/acme/lib.git')}")
    assert "Authentication failed" in refused and "sandboxd project set NAME --read URL" in refused

    inside(server, thread, f"{install(f'git+ssh://git@127.0.0.1/{path}')}; test -e node_modules/library/package.json")
    for start in ("git@127.0.0.1:", "ssh://git@127.0.0.1:2222/", "git+ssh://git@127.0.0.1/", "ssh://127.0.0.1/"):
        assert "refs/heads/main" in inside(server, thread, f"git ls-remote {start}{path}")
    assert "--project NAME" in says(f"git push {library.url} HEAD:other")
    assert server.cli("project", "set", project, "--no-read", f"ssh://git@127.0.0.1:2222/{path}").returncode == 0
    assert "--read" in says(f"git ls-remote {library.url}")
