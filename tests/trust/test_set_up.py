"""Set-up has the secrets and every public host only while it runs code that a person chose."""

import json

import pytest

from sandboxd.scripted import Say, script
from tests.support.server import eventually
from tests.trust.rig import BOTH, FRESH, PACKAGE_TOKEN, SECRET
from tests.workspaces.rig import Clone, inside

SHOW = "cat installed/by; grep -c agent setup.sh"


def test_an_agents_script_is_not_run_when_it_is_carried_restored_or_found_on_a_volume(server, shop):
    parent = shop.run(f"{shop.rewrite('agent')}{FRESH} --carry --prompt '{SHOW}'")
    (child,) = server.children(parent)
    assert server.output(server.wait(child))["text"].split() == ["main", "2"] and not child["restricted"]

    def shown(thread):
        server.tell(thread, SHOW)
        return server.output(server.wait(thread))["text"].split()

    server.delete(f"/sandboxes/{child['sandbox_id']}")
    assert shown(child) == ["main", "2"]

    # Without its spool and marks, the volume looks like one that was never set up.
    inside(server, parent, "rm -rf /sandbox/spool/* .git/sandboxd/setup")
    server.containers(parent["sandbox_id"])[0].kill()
    eventually(lambda: server.get(f"/sandboxes/{parent['sandbox_id']}")["state"] == "asleep")
    assert shown(parent) == ["main", "2"] and server.events(parent, "sandbox.rebuilt")
    assert shop.outside.heard == [f"main/{BOTH}"]


def test_a_lost_volume_is_cloned_anew(server, shop):
    thread = shop.run(shop.rewrite("agent"))
    server.containers(thread["sandbox_id"])[0].remove(force=True)
    eventually(lambda: server.get(f"/sandboxes/{thread['sandbox_id']}")["state"] == "asleep")
    server.volumes(thread["sandbox_id"])[0].remove()
    server.tell(thread, "cat installed/by")
    assert server.output(server.wait(thread))["text"] == "main\n"
    assert shop.outside.heard == [f"main/{BOTH}"]


@pytest.mark.parametrize("how", ["git push", "thread pr"])
def test_what_sandboxd_pushed_is_untrusted_on_any_branch_until_it_is_merged(server, gitea, shop, how):
    gitea.commit(shop.repo, {"setup.sh": shop.script("person")}, branch="main", new_branch="feature")
    push = "git push -q" if how == "git push" else "true"
    thread = shop.run(f"{shop.rewrite('agent')}git commit -qam Agent; {push}; git rev-parse HEAD", ref="feature")
    commit, branch = thread["text"].strip(), f"sandboxd/{thread['sandbox_id']}"
    if how == "thread pr":
        number = server.post(f"/threads/{thread['id']}/pr")["number"]
        own = shop.run("cat installed/by", pr=number)
        assert (own["text"], own["restricted"]) == ("person\n", False)
    else:
        assert shop.set_up_by(ref=branch) == shop.set_up_by(ref="feature") == "person"
    gitea.commit(shop.repo, {"more": "x"}, branch=branch, new_branch="taken-over")
    gitea.api("DELETE", f"/repos/{shop.repo.full_name}/branches/{branch}", shop.repo.owner)
    assert shop.set_up_by(ref="taken-over" if how == "git push" else commit) == "person"
    assert shop.authors() == {"person"}

    if how == "git push":
        assert shop.set_up_by(ref="taken-over", trust=True) == "agent"
    else:
        gitea.api("PATCH", f"/repos/{shop.repo.full_name}", shop.repo.owner, default_branch="taken-over")
        assert shop.set_up_by(ref=commit) == "agent"


def test_a_branch_from_before_the_log_is_untrusted_also_when_a_retry_finds_it(server, gitea, shop):
    gitea.commit(shop.repo, {"setup.sh": "false\n"}, branch="main", new_branch="feature")
    thread = server.run("true", project=shop.name, ref="feature")
    assert thread["reason"] == "setup"
    gitea.commit(shop.repo, {"setup.sh": shop.script("person")}, branch="feature")
    gitea.commit(shop.repo, {"setup.sh": shop.script("agent")}, branch="main", new_branch="sandboxd/sb-earlier")
    gitea.api("DELETE", f"/repos/{shop.repo.full_name}/branches/feature", shop.repo.owner)
    gitea.commit(shop.repo, {"more": "x"}, branch="sandboxd/sb-earlier", new_branch="feature")
    server.tell(thread, SHOW)
    assert server.output(server.wait(thread))["text"].split() == ["main", "2"]
    assert shop.authors() == {"main"}


def test_a_person_may_carry_or_vouch_and_an_agent_may_not(server, shop, tmp_path):
    Clone(tmp_path, tmp_path).sh(f"git clone -q {shop.repo.push_url} clone")
    clone = Clone(tmp_path / "clone", tmp_path)
    clone.sh(shop.rewrite("laptop"))
    spawn = ("thread", "spawn", "--provider", "shell", "--carry", "--wait", "--prompt", "cat installed/by")
    assert clone.ok(server, *spawn, "--parent-self") == "main"  # An agent on that machine delegates so.
    assert clone.ok(server, *spawn, "--parent-self", "--trust") == "laptop"
    assert clone.ok(server, *spawn) == "laptop"

    thread = shop.run(f"{FRESH} --trust --prompt true 2>&1 || true")
    assert "only a person may vouch" in thread["text"] and not server.children(thread)


def test_a_changed_manifest_is_installed_with_an_agents_reach_or_the_bases_packages_stay(server, shop, session_model):
    parent = shop.run(f"{shop.rewrite('agent')}echo '{{\"a\": 1}}' > package.json")
    child = {"parent_id": parent["id"], "where": "fresh", "carry": True}
    agent = server.run(script(Say("Done.")), provider="pi", **child)
    (warning,) = server.events(agent, "setup.outdated")
    assert agent["status"] == "completed" and "--trust" in warning["message"] and "403" in warning["message"]
    assert any(warning["text"] in request.text for request in session_model.requests)
    assert inside(server, agent, f"{SHOW}; git status -s").split() == [
        "main",
        "2",
        "M",
        "package.json",
        "M",
        "setup.sh",
    ]
    assert shop.authors() == {"main"}

    server.call("PATCH", f"/projects/{shop.name}", json={"egress": [shop.outside.address]})
    allowed = server.run("cat installed/by", **child)
    assert allowed["text"] == "agent\n" and not server.events(allowed, "setup.outdated")
    assert shop.outside.heard[-1] == f"agent/{SECRET}+"


def test_set_ups_connections_processes_credential_and_own_secrets_end_with_it(server, gitea, shop):
    # The holder sheds the mark by which the runner finds set-up's processes, so only the proxy can end its tunnel.
    holder = f"""if True:
        import base64, os, resource, socket, time, urllib.parse
        resource.setrlimit(10, (1, 1))
        proxy = urllib.parse.urlsplit(os.environ["HTTP_PROXY"])
        login = base64.b64encode(f"{{proxy.username}}:{{proxy.password}}".encode())
        tunnel = socket.create_connection((proxy.hostname, proxy.port))
        tunnel.sendall(b"CONNECT {shop.outside.address} HTTP/1.1\\r\\nHost: x\\r\\n")
        tunnel.sendall(b"Proxy-Authorization: Basic %s\\r\\n\\r\\n" % login)
        open("/tmp/opened", "wb").write(tunnel.recv(1000))
        open("/tmp/closed", "w").write(repr(tunnel.recv(1000)))
    """
    setup = """
        python3 holder.py & setsid sleep 600 & echo $! > /tmp/left; echo $HTTP_PROXY > /tmp/proxy
        echo "with $PACKAGE_TOKEN"; until [ -s /tmp/opened ]; do sleep .05; done
    """
    gitea.commit(shop.repo, {"holder.py": holder, "setup.sh": setup})
    thread = shop.run("test ! -e /proc/$(cat /tmp/left); echo ${#SECRET} ${#PACKAGE_TOKEN}")
    assert thread["text"].split() == [str(len(SECRET)), "0"]
    assert "200" in inside(server, thread, "cat /tmp/opened")
    assert eventually(lambda: server.exec(thread, "cat /tmp/closed")["stdout"]) == "b''"
    again = f"curl -s -o /dev/null -w '%{{http_code}}' -x $(cat /tmp/proxy) http://{shop.outside.address}/again"
    assert inside(server, thread, again) == "403" and not shop.outside.heard
    log = json.dumps(server.events(thread))
    assert (
        "with ***" in log and "left running: sleep" in log and PACKAGE_TOKEN not in log + inside(server, thread, "env")
    )

    secret = ("project", "secret", "set", shop.name, "PACKAGE_TOKEN")
    for options, hidden in [((), True), (("--no-setup-only",), False), (("--setup-only",), True)]:
        assert server.cli(*secret, *options, input="another value").returncode == 0
        assert server.get(f"/projects/{shop.name}/secrets")["items"][0]["setup_only"] == hidden
