"""Set-up runs once, and each sandbox is a private clone of what it made."""

import sqlite3
from contextlib import closing

import pytest

from sandboxd.scripted import Run, script
from tests.environments.rig import MARK, frozen
from tests.support.server import eventually
from tests.workspaces.rig import inside

INSTALL = f"{MARK}; mkdir -p installed/lib; echo base > installed/lib/a; echo base > installed/lib/b"


@pytest.mark.parametrize("how", ["auto", "copy"])
def test_spawns_share_one_set_up_and_never_see_each_others_writes(server, start_server, project, how):
    server = server if how == "auto" else start_server({"sandbox": {"environments": "copy"}})
    shop = project(f"{INSTALL}; echo $TOKEN > installed/token", on=server)
    server.call("PUT", f"/projects/{shop.name}/secrets/TOKEN", json={"value": "written-to-a-file"})
    builder = {"name": "First Builder", "email": "builder@example.test"}
    threads = [server.spawn("cat ~/runs; git status -s", project=shop.name, git=builder) for _ in range(3)]
    (run,) = {server.output(server.wait(thread))["text"] for thread in threads}
    assert len(run.split()) == 1

    rename = 'python3 -c \'import os; os.rename("installed/lib", "installed/moved")\''
    for number, thread in enumerate(threads):
        look = "cat installed/lib/a installed/lib/b README; ls ~/mine /tmp/mine 2>/dev/null || true"
        assert inside(server, thread, look).split() == ["base", "base", "one"]
        inside(server, thread, f"echo {number} | tee installed/lib/a README ~/mine /tmp/mine; rm installed/lib/b")
        inside(server, thread, rename)
    for number, thread in enumerate(threads):
        assert inside(server, thread, "cat installed/moved/* README ~/mine").split() == [str(number)] * 3
    later = shop.run("cat ~/runs installed/lib/*; git branch --show-current; ls /sandbox/homes")
    assert later["text"].split() == [run.strip(), "base", "base", f"sandboxd/{later['sandbox_id']}", later["id"]]

    assert inside(server, threads[0], "git config user.email") == builder["email"]
    assert not inside(server, later, "grep -rlF builder@example.test .git ~ /tmp || true")

    environment = shop.environment()["id"]
    kind = inside(server, later, "stat -fc %t /sandbox/")
    assert (kind == "794c7630", environment in frozen(server)) == (how == "auto", how == "auto")
    if how == "copy":
        with closing(sqlite3.connect(f"file:{server.data_dir}/sandboxd.db?mode=ro", uri=True)) as database:
            ((stored,),) = database.execute("SELECT data FROM blob_parts JOIN environments ON blob = blob_id")
        assert stored.startswith(b"sandboxd sealed")


def test_a_clone_outlives_its_environments_row_and_a_lost_environment_is_built_again(server, project):
    shop = project(INSTALL)
    first = shop.run("cat ~/runs")
    (volume,) = [each for each in server.volumes() if each.name.endswith(shop.environment()["id"])]
    assert volume.attrs["Labels"] == {"sandboxd.installation": server.installation}
    volume.remove()
    assert shop.run("cat ~/runs")["text"] != first["text"]

    clone, environment = shop.run("echo mine > installed/lib/a"), shop.environment()["id"]
    server.containers(clone["sandbox_id"])[0].kill()
    eventually(lambda: server.get(f"/sandboxes/{clone['sandbox_id']}")["state"] == "asleep")
    assert server.cli("project", "environment", shop.name, "--reset").returncode == 0
    assert shop.environment()["state"] == "none"
    server.tell(clone, "cat installed/lib/a installed/lib/b")
    assert server.output(server.wait(clone))["text"] == "mine\nbase\n" and environment in frozen(server)
    server.delete(f"/sandboxes/{clone['sandbox_id']}", force=True)
    eventually(lambda: environment not in frozen(server), 120)
    assert not server.volumes(clone["sandbox_id"])


def test_only_what_set_up_depends_on_starts_a_build_and_its_files_are_not_work(server, project):
    shop = project("npm install --offline --no-audit", {"package.json": '{"name": "one"}'})
    shop.run("test -e package-lock.json")
    assert (built := shop.environment()["id"])
    shop.commit({"README": "two\n"})
    spawn = "sandboxd thread spawn --provider shell --where fresh --prompt true"
    thread = shop.run(f"cat README; git diff --stat main...HEAD; git rev-parse --abbrev-ref main@{{u}}; {spawn} >&2")
    assert thread["text"].split()[:2] == ["two", "origin/main"] and shop.environment()["id"] == built
    assert server.wait(server.children(thread)[0])["status"] == "completed"

    def changed():
        return [file["path"] for file in server.get(f"/threads/{thread['id']}/diff")["files"]]

    assert changed() == []
    inside(server, thread, "echo >> package-lock.json")
    assert changed() == ["package-lock.json"]
    shop.commit({"package.json": '{"name": "two"}'})
    assert '"two"' in shop.run("cat package-lock.json")["text"] and shop.environment()["id"] != built


def test_a_build_starts_from_the_last_one_or_else_from_nothing(server, project):
    shop = project(f"{MARK}; sh -e setup.sh", {"setup.sh": "mkdir -p installed"})
    first = shop.run("cat ~/runs")["text"]
    shop.commit({"README": "two\n"})
    assert shop.run("cat ~/runs")["text"].split()[:-1] == first.split()
    shop.commit({"setup.sh": "mkdir installed"})
    (again,) = shop.run("cat ~/runs")["text"].split()
    assert again not in first


def test_every_thread_and_shell_has_set_ups_home_and_variables(server, project):
    setup = """
        mkdir -p ~/.local/bin installed; printf '#!/bin/sh\\necho tool' > ~/.local/bin/tool; chmod +x ~/.local/bin/tool
        python3 -m venv --without-pip installed/venv; . installed/venv/bin/activate; echo '# mine' > ~/.bash_profile
        export MODE="a b" COPY=$PACKAGES npm_config_proxy=$HTTP_PROXY; yes | head -1; sleep 600 &
        until grep -qx sleep /proc/$!/comm; do sleep .01; done
    """
    shop = project(setup)
    secret = {"value": "for-set-up-alone", "setup_only": True}
    server.call("PUT", f"/projects/{shop.name}/secrets/PACKAGES", json=secret)
    shop.run("true")
    look = "echo $(tool) $MODE ${COPY-no} ${npm_config_proxy-no} $(command -v python) $(sandboxd --version | wc -l)"
    seen = "tool a b no no /sandbox/workspace/installed/venv/bin/python 1"
    thread = shop.run(f"{look}; bash -lc '{look}'; sh -lc '{look}'; echo note > ~/note")
    assert thread["text"].splitlines() == [seen] * 3 and inside(server, thread, look) == seen
    for provider in ("claude", "codex", "pi"):
        agent = server.run(script(Run(f"{look}; cat ~/note")), provider=provider, parent_id=thread["id"])
        assert f"{seen}\nnote" in server.events(agent, "tool.finished")[0]["output"]
    (check,) = [each for each in server.get("/doctor")["items"] if each["name"] == f"environment {shop.name}"]
    assert check["status"] == "ok" and "left running: sleep" in check["detail"] and "--start" in check["detail"]


def test_a_failed_build_fails_all_who_wait_and_keeps_its_log(server, project):
    shop = project("seq 100; until [ -e /tmp/go ]; do sleep .05; done; cat needed | sort; echo unreached")
    builder = server.spawn("true", project=shop.name)
    eventually(lambda: "100" in shop.environment()["log"])
    waiter = server.spawn("true", project=shop.name)
    eventually(lambda: "another sandbox" in str(server.events(waiter, "output")))
    server.containers(builder["sandbox_id"])[0].exec_run(["touch", "/tmp/go"])
    for thread in map(server.wait, (builder, waiter)):
        assert thread["reason"] == "setup" and "cat: needed" in thread["detail"]

    shown = server.cli("project", "environment", shop.name, "--log")
    assert shown.returncode == 1 and shown.stdout.startswith("1\n2\n") and "unreached" not in shown.stdout
    assert "failed" in next(line for line in server.cli("project", "list").stdout.split("\n") if shop.name in line)
    (check,) = [each for each in server.get("/doctor")["items"] if each["name"] == f"environment {shop.name}"]
    assert check["status"] == "failed" and "cat: needed" in check["detail"] and "--log" in check["detail"]
    assert server.call("PATCH", f"/projects/{shop.name}", json={"setup": "true"})["environment"] == "none"


def test_a_clone_gets_only_new_objects_from_a_server_that_has_restarted(start_server, project):
    server = start_server()
    shop = project("cd .", on=server)
    shop.run("true")
    server.kill()
    shop.commit({"README": "two\n"})
    server.start()
    counted = shop.run("cat README; git count-objects -v | grep in-pack; git rev-list --objects --all | wc -l")
    assert counted["text"].split() == ["two", "in-pack:", "7", "7"] and len(frozen(server)) == 1
