"""`init`, `doctor` and `login`."""

import json
import os
import signal
import stat
import tomllib

import psutil
import tomlkit

from sandboxd.scripted import Fail, Run
from tests.support.docker import free_port
from tests.support.model import KEYS, upstreams
from tests.support.server import eventually


def local(data):
    """The variables of a person who names no server."""
    return {"SANDBOXD_URL": "", "SANDBOXD_TOKEN": "", "SANDBOXD_DATA_DIR": str(data)}


def statuses(done):
    return {check["name"]: check["status"] for check in json.loads(done.stdout)}


def test_init_asks_and_starts_a_server_that_doctor_proves(server, model, checkout, sandbox_image, tmp_path):
    data = tmp_path / "data"
    data.mkdir()
    own = {"upstreams": {"anthropic": {"base_url": upstreams(model)["anthropic"]["base_url"]}}}
    own["sandbox"] = {"image": sandbox_image, "spares": 0, "warm_harnesses": False}
    own["providers"] = {"pi": {"upstream": "anthropic"}}
    (data / "config.toml").write_text("# Mine.\n" + tomlkit.dumps(own))
    (checkout / "package-lock.json").write_text("{}")
    env = {**local(data), "OPENAI_API_KEY": "not-this-one"}
    answers = [KEYS["anthropic"], "-", "", "", "", "", "public"]
    done = server.cli("init", "--port", free_port(), "--json", env=env, cwd=checkout, input="\n".join(answers) + "\n")
    result = json.loads(done.stdout)
    try:
        assert (result["harnesses"], result["faults"]) == (["claude", "pi"], [])
        assert (result["project"]["setup"], result["project"]["egress"]) == ("npm ci", ["public"])
        assert "Subscription logins work only in local threads" in done.stderr
        config = (data / "config.toml").read_text()
        assert config.startswith("# Mine.") and list(tomllib.loads(config)["upstreams"]) == ["anthropic"]
        assert KEYS["anthropic"] not in config + done.stderr + done.stdout
        assert stat.S_IMODE((data / "keys/anthropic").stat().st_mode) == 0o600

        assert "another server" in server.cli("serve", "--port", 0, env=local(data)).stderr
        second = server.cli("init", "--yes", "--json", env=local(data), cwd=checkout)
        assert f"`kill {result['pid']}` stops it" in second.stderr
        again = json.loads(second.stdout)
        assert (again["pid"], again["project"], (data / "config.toml").read_text()) == (None, result["project"], config)

        model.rules.append(lambda request: Fail(401) if request.harness == "pi" else None)
        model.rules.append(lambda request: Run("echo $((6 * 7))-sandboxd") if "42-" not in request.text else None)
        checked = server.cli("doctor", "--live", "--json", env=local(data))
        found = statuses(checked)
        assert (found.pop("live pi"), found.pop("harness codex"), found.pop("collector")) == ("failed", "off", "off")
        assert found.pop("environment remote") == "off"  # No sandbox has run its set-up yet.
        assert {"engine", "image", "key anthropic", "repository remote", "live claude"} <= set(found)
        assert set(found.values()) == {"ok"} and checked.returncode == 1 and "auth" in checked.stdout
        assert {request.key for request in model.requests} == {KEYS["anthropic"]}
        eventually(lambda: server.cli("sandbox", "list", "--json", env=local(data)).stdout == "[]\n")
    finally:
        os.kill(result["pid"], signal.SIGTERM)
        eventually(lambda: not psutil.pid_exists(result["pid"]) or psutil.Process(result["pid"]).status() == "zombie")


def test_doctor_names_each_fix_also_with_no_server(server, tmp_path):
    (tmp_path / "url").write_text(f"http://127.0.0.1:{free_port()}")
    (tmp_path / "config.toml").write_text('[sandbox]\nimage = "sandboxd-absent:1"\n')
    collector = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{free_port()}", "OTEL_EXPORTER_OTLP_TIMEOUT": "0.2"}
    done = server.cli("doctor", env={**local(tmp_path), **collector})
    failed = {line.split()[1]: line for line in done.stdout.splitlines() if line.startswith("failed")}
    fixes = {"server": "sandboxd serve", "image": "images build", "keys": "sandboxd init", "collector": "OTEL_"}
    assert done.returncode == 1 and set(failed) == set(fixes)
    assert all(fix in failed[name] for name, fix in fixes.items())


def test_login_checks_the_token_and_keeps_it_private(server, tmp_path):
    env, saved = local(tmp_path), tmp_path / "login.json"
    assert server.cli("login", server.url, env=env, input="wrong\n").returncode == 3 and not saved.exists()
    assert server.cli("login", server.url, env=env, input=f"{server.token}\n").returncode == 0
    assert stat.S_IMODE(saved.stat().st_mode) == 0o600
    assert "shell" in server.cli("provider", "list", env=env).stdout
    assert server.cli("login", "--forget", env=env).returncode == 0 and not saved.exists()
