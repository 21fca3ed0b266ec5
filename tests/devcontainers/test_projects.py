"""A repository's devcontainer.json in a running server, and `project build` on the reference CLI."""

import json
import os
import subprocess
import uuid

import pytest

from sandboxd.runtimes.kubernetes.objects import always_pulling
from tests.devcontainers.repositories import CONFIG, LinkTo, commit
from tests.gateway.tools import fetched
from tests.support.docker import free_port
from tests.support.users import person


@pytest.fixture
def add(server, tmp_path, docker_client):
    """Adds a project with these files, and gives it with what `project add` printed. Its builds are removed."""
    made = []

    def add(files, *options):
        name = f"shop-{uuid.uuid4().hex[:8]}"
        done = server.cli("project", "add", commit(tmp_path / "shop", files), "--name", name, *options)
        assert done.returncode == 0, done.stderr
        made.append(server.get(f"/projects/{name}"))
        return made[-1], done.stdout

    yield add
    for project in made:
        for sandbox in server.get("/sandboxes", limit=500)["items"]:
            if sandbox["project_id"] == project["id"]:
                server.delete(f"/sandboxes/{sandbox['id']}", force=True)
        server.http.patch(f"/projects/{project['id']}", json={"devcontainer": False})
        tags = [tag for image in docker_client.api.images() for tag in image["RepoTags"] or () if project["id"] in tag]
        subprocess.run(["docker", "rmi", "--force", *tags], capture_output=True)


def build(server, project, *options, **env):
    """The CLI asks its makers' site about features, so it gets a proxy at which nothing listens."""
    tools = fetched("devcontainer/node_modules/.bin", "setup")
    env |= {"PATH": f"{tools}:{os.environ['PATH']}", "HTTPS_PROXY": f"http://127.0.0.1:{free_port()}"}
    return server.cli("project", "build", project["name"], "--network", "none", "--proxy", *options, env=env)


def doctor(server, project):
    return next(one for one in server.get("/doctor")["items"] if one["name"] == f"devcontainer {project['name']}")


def test_sandboxes_follow_the_default_branch_and_say_what_is_left_out(server, add, tmp_path, sandbox_image):
    config = {
        "image": sandbox_image,
        "privileged": True,
        "initializeCommand": f"touch {tmp_path}/ran",
        "containerEnv": {"FILE": "file", "BOTH": "file", "SEEN": "[${localEnv:SANDBOXD_TOKEN}${localEnv:BOTH}]"},
        "remoteEnv": {"PATH": "${containerEnv:PATH}:/workspaces/shop/bin"},
        "postCreateCommand": "echo created-$FILE > /workspaces/shop/created",
        "postStartCommand": "echo started > started",
    }
    project, printed = add({CONFIG: config, "bin/tool.sh": "#!/bin/sh\necho tool"}, "--env", "BOTH=own")
    thread = server.run("echo $FILE $BOTH $SEEN; cat created started; tool.sh", project=project["name"])
    assert thread["text"] == "file own [own]\ncreated-file\nstarted\ntool\n" and not (tmp_path / "ran").exists()
    (logged,) = server.events(thread, "devcontainer.left_out")
    for told in (printed, logged["message"], doctor(server, project)["detail"], server.cli("project", "list").stderr):
        assert "privileged" in told and "initializeCommand" in told

    commit(tmp_path / "shop", {CONFIG: '{\n"image": }'})
    refusal = server.refused("POST", "/threads", provider="shell", prompt="true", project=project["name"])
    assert refusal["code"] == "devcontainer" and "line 2" in refusal["detail"]
    assert doctor(server, project)["status"] == "failed"
    assert server.cli("project", "set", project["name"], "--no-devcontainer").returncode == 0
    assert server.run("echo [$FILE] $BOTH", project=project["name"])["text"] == "[] own\n"


COMPOSE = """
services:
  app:
    image: %s
    command: sleep infinity
    volumes: ["..:/workspaces/shop"]
    environment: {COUNTER: "http://counter:8100/"}
  counter:
    image: %s
    command: [python3, -m, http.server, "8100", --directory, /data]
    expose: [8100]
    volumes: ["counts:/data"]
    healthcheck: {test: "echo $$WORD > /data/index.html"}
    environment: ["WORD=${WORD}"]
volumes: {counts: {}}
"""


def test_a_new_file_is_followed_at_once_with_its_compose_services(server, add, tmp_path, sandbox_image):
    project, _ = add({"README": ""})
    config = {"dockerComposeFile": "compose.yml", "service": "app", "postCreateCommand": "echo created > created"}
    files = {".devcontainer/compose.yml": COMPOSE % (sandbox_image, sandbox_image), ".devcontainer/.env": "WORD=hit"}
    commit(tmp_path / "shop", files | {CONFIG: config})
    thread = server.run("cat created; curl -sS $COUNTER", project=project["name"])
    assert thread["text"] == "created\nhit\n", thread


def test_a_repository_cannot_name_a_local_image(empty_image, server, add, tmp_path, sandbox_image):
    project, _ = add({"README": ""})
    commit(tmp_path / "shop", {CONFIG: {"image": empty_image}})
    # The spawn is accepted, so it has not waited for the commit to be fetched.
    thread = server.run("true", project=project["name"])
    assert thread["status"] == "failed" and "no credential" in thread["detail"], thread
    refusal = server.refused("POST", "/threads", provider="shell", prompt="true", project=project["name"])
    assert "no credential" in refusal["detail"]

    config = {"dockerComposeFile": "compose.yml", "service": "app"}
    commit(tmp_path / "shop", {CONFIG: config, ".devcontainer/compose.yml": COMPOSE % (sandbox_image, empty_image)})
    thread = server.run("true", project=project["name"])
    assert thread["status"] == "failed" and "no credential" in thread["detail"], thread


def test_only_an_administrator_builds_the_image_with_its_features(server, add, tmp_path, sandbox_image):
    feature = {"id": "tool", "version": "1.0.0", "options": {"word": {"type": "string", "default": "none"}}}
    feature |= {"containerEnv": {"TOOL": "on"}, "postCreateCommand": "echo feature > by-feature", "privileged": True}
    arguments = {"OWN": "${localEnv:OWN}", "OTHER": "${localEnv:OF_THE_BUILDER}"}
    files = {
        CONFIG: {
            "build": {"dockerfile": "Dockerfile", "context": "../image", "args": arguments},
            "features": {"./tool": {"word": "hello"}},
            "initializeCommand": f"touch {tmp_path}/ran",
        },
        ".devcontainer/Dockerfile": f"FROM {sandbox_image}\nARG OWN\nARG OTHER\nENV ARGS=$OWN/$OTHER\nCOPY . /opt/in\n",
        ".devcontainer/tool/devcontainer-feature.json": feature,
        ".devcontainer/tool/install.sh": "#!/bin/sh\necho $WORD > /opt/word\n",
        ".gitattributes": "* export-ignore\n",
        "image/kept": "",
        "image/out": LinkTo("/etc/passwd"),
    }
    project, printed = add(files, "--env", "OWN=own")
    refusal = server.refused("POST", "/threads", provider="shell", prompt="true", project=project["name"])
    assert refusal["code"] == "image_not_built"
    assert all(f"project build {project['name']}" in told for told in (refusal["detail"], printed))
    member = person(server, projects=[project["id"]])
    assert member.refused("GET", f"/projects/{project['id']}/build")["status"] == 403
    taken = server.refused("PUT", f"/projects/{project['id']}/build", image=sandbox_image, recipe="0" * 32)
    assert "must be called" in taken["detail"]

    done = build(server, project, OF_THE_BUILDER="secret")
    assert done.returncode == 0, done.stderr
    assert "./tool: privileged" in done.stdout and not (tmp_path / "ran").exists()
    thread = server.run("echo $ARGS $TOOL; ls /opt/in; cat /opt/word by-feature", project=project["name"])
    assert thread["text"] == "own/ on\nkept\nhello\nfeature\n"


@pytest.fixture
def empty_image(docker_client):
    name = f"sandboxd-empty:{uuid.uuid4().hex}"
    subprocess.run(["docker", "import", "-", name], input=bytes(10240), check=True, capture_output=True)
    yield name
    subprocess.run(["docker", "rmi", name], capture_output=True)


def test_a_build_is_pushed_for_a_cluster_and_a_failed_one_changes_nothing(empty_image, server, add, tmp_path, registry):
    files = {
        ".devcontainer.json": {"build": {"dockerfile": "Dockerfile"}},
        "Dockerfile": f"FROM {empty_image}\nCOPY a /\n",
    }
    project, _ = add(files | {"a": uuid.uuid4().hex})
    refused = build(server, project)
    assert refused.returncode and f"--parent {empty_image}" in refused.stderr
    done = build(server, project, "--parent", empty_image, "--push", f"{registry.host}/acme", "--json")
    assert done.returncode == 0, done.stderr
    image = json.loads(done.stdout)["effective"]["image"]
    assert image.startswith(f"{registry.host}/acme/sandboxd-build-{project['id']}:")
    subprocess.run(["sh", "-ec", 'docker rmi "$0"; docker pull "$0"', image], check=True, capture_output=True)

    subprocess.run(["docker", "pull", public := registry.push(empty_image)], check=True, capture_output=True)
    commit(tmp_path / "shop", {"Dockerfile": f"FROM {public}\nCOPY absent /\n"})
    failed = build(server, project)
    assert failed.returncode and "absent" in failed.stderr
    assert "since the last `sandboxd project build" in doctor(server, project)["detail"]
    assert server.get(f"/projects/{project['id']}")["effective"]["image"] == image


def test_one_project_add_takes_what_init_would_propose(add):
    files = {"package-lock.json": "{}", "compose.yml": "services: {db: {image: 'sandboxd-absent/postgres:1'}}"}
    project, _ = add(files, "--detect", "--service-option", "db.ports=5432")
    assert (project["setup"], project["effective"]) == ("npm ci", None)
    assert (project["services"]["db"]["image"], project["services"]["db"]["ports"]) == (
        "sandboxd-absent/postgres:1",
        [5432],
    )


def test_a_node_asks_the_registry_for_the_images_that_a_repository_names():
    pod = {"spec": {"initContainers": [{"image": "theirs"}, {"image": "ours"}], "containers": [{"image": "theirs"}]}}
    always = {"image": "theirs", "imagePullPolicy": "Always"}
    assert always_pulling(pod, {"theirs"})["spec"] == {
        "initContainers": [always, {"image": "ours"}],
        "containers": [always],
    }
