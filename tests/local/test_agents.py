"""Real harnesses as local threads, in a person's checkout."""

import subprocess

import pytest

from sandboxd.scripted import Run, Say, Write, script
from tests.support.server import eventually


def sh(machine, commands):
    run = subprocess.run(["sh", "-ec", commands], cwd=machine.work, env=machine.env, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    return run.stdout


def test_a_local_agent_carries_work_to_a_cloud_agent_hears_of_it_and_pulls_it(server, machines, model):
    machine = machines()
    remote = machine.home / "shop.git"
    sh(
        machine,
        f"""git config --global user.name Test; git config --global user.email test@example.test
        git init -qb main --bare {remote}; git init -qb main; git remote add origin {remote.as_uri()}
        echo pushed > notes; git add .; git commit -qm Pushed; git push -q origin main
        echo unpushed >> notes; git commit -qam Unpushed; echo loose >> notes""",
    )
    server.post("/projects", repo=remote.as_uri())
    machine.start("--bypass-permissions")
    own_diff = "sandboxd thread pull $SANDBOXD_THREAD_ID && sandboxd thread diff $SANDBOXD_THREAD_ID"
    task = script(Run(f"echo cloud >> notes; git commit -qam Cloud; {own_diff}"))

    def pull_on_notice(request):
        if request.harness == "claude" and "child_words" in request.news:
            return Run(f"sandboxd thread pull {request.news.partition('Child ')[2].split()[0]} --branch theirs")

    model.rules.append(pull_on_notice)
    spawn = Run(f"sandboxd thread spawn --where fresh --carry --provider codex --prompt {task}")
    lead = server.run(script(spawn, Say("started")), provider="claude", where="local")
    (notice,) = server.events(lead, "notice")
    assert (lead["status"], notice["status"]) == ("completed", "completed")
    assert "here already" in notice["text"]
    assert "+cloud" in notice["text"] and "+loose" not in notice["text"]
    assert sh(machine, "git log --format=%s theirs").split() == ["Cloud", "Unpushed", "Pushed"]
    assert sh(machine, "git show theirs:notes").split() == ["pushed", "unpushed", "loose", "cloud"]
    assert sh(machine, "git status --short --branch") == "## main\n M notes\n"


@pytest.mark.parametrize("provider", ["claude", "codex", "pi"])
def test_without_landlock_a_read_only_role_keeps_to_its_copy(server, machines, provider):
    machine = machines()
    machine.env["SANDBOXD_LANDLOCK"] = "off"
    machine.work = machine.work.rename(machine.home / "shop")
    machine.start("--bypass-permissions")
    server.post("/agents", files={"looker.md": "---\nread_only: true\n---\n"})
    real = [Write(f"{machine.work}/a", "x\n"), Run("touch ~/shop/b")]
    steps = script(*real, Write("c", "x\n"), Run("echo found $(ls)"))
    assert "found c" in server.run(steps, provider=provider, agent="looker", where="local")["text"]
    assert not list(machine.work.iterdir())


def test_a_check_and_a_schema_hold_here_and_in_a_sandbox_while_the_server_is_killed(server, machine, model):
    check = "echo run >>runs; until [ -e go ]; do sleep 0.05; done; test -e mended"
    held_to = {"check": check, "schema": {"type": "object", "required": ["größe"]}}

    def mend(request):
        if "Your answer does not fit" in request.news:
            return Say('{"größe": 1}')
        if "Your work is not done" in request.news:
            (machine.work / "mended").touch()
            return Say('{"größe": 2}')

    model.rules.append(mend)
    local = server.spawn(script(Say("All done.")), provider="pi", where="local", **held_to)
    cloud = server.spawn("""touch mended; echo '{"größe": 3}'""", **held_to)
    eventually(lambda: server.events(cloud, "check.started"), 120)
    eventually(lambda: (machine.work / "runs").exists() and server.exec(cloud, "cat runs")["stdout"], 120)
    server.kill()
    (machine.work / "go").touch()
    server.start()
    assert server.wait(local)["verdict"] == "passed" and server.output(local)["json"] == {"größe": 2}
    assert [event["exit_code"] for event in server.events(local, "check.finished")] == [1, 0]
    assert (machine.work / "runs").read_text() == "run\n" * 2
    assert '"required":["größe"]' in model.requests[-1].system

    assert server.exec(cloud, "cat runs; touch go")["stdout"] == "run\n"
    assert server.wait(cloud)["verdict"] == "passed" and server.output(cloud)["json"] == {"größe": 3}
    server.archive(cloud)
