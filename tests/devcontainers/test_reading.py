"""What a devcontainer.json and its compose files give a project."""

import json
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sandboxd.control.requests import ServiceSettings
from sandboxd.devcontainers import reading, recipe
from sandboxd.devcontainers.interpolation import interpolate, parse_env_file
from sandboxd.devcontainers.values import parse_jsonc
from sandboxd.rules.sandboxes import devcontainer_notes
from sandboxd.rules.sandboxes.devcontainer import BuiltImage, DevContainer
from sandboxd.rules.sandboxes.sandbox import Project
from sandboxd.rules.sandboxes.services import Service
from tests.devcontainers.repositories import CONFIG, LinkTo, in_memory, read

COMPOSE = ".devcontainer/compose.yml"
WITH_COMPOSE = {"dockerComposeFile": "compose.yml", "service": "app"}
AS_TYPED = """\
// The shop.
{
\t"image": "python:3.13", /* not "golang", */
\t"containerEnv": {"URL": "https://example.test/*x*/,}", "WORKERS": 2,},
\t"postCreateCommand": ["pip", "install", "-e", ".[dev]",], // last
}
"""
STACK = """
x-database: &database
  image: postgres:${VERSION:-16}
  environment: {POSTGRES_DB: shop, QUIET: no, MODE: 010}
services:
  app:
    build: {context: .., dockerfile: .devcontainer/Dockerfile, args: [VARIANT=3, FROM_PROJECT]}
    volumes: ["../..:/workspaces:cached", "/var/run/docker.sock:/var/run/docker.sock"]
    env_file: [app.env, absent.env, /etc/environment, ../../outside.env]
    environment:
      - DATABASE_URL=postgres://db:5432/shop
      - PYTHONPATH=/workspaces/shop/src
      - OF_THE_SERVER
    cap_add: [SYS_PTRACE]
  db:
    <<: *database
    ports: ["127.0.0.1:5433:5432"]
    user: root
    volumes: ["data:/var/lib/postgresql/data", "./init:/docker-entrypoint-initdb.d"]
    healthcheck: {test: pg_isready -U $$POSTGRES_USER}
  cache:
    extends: {file: ../shared/base.yml, service: redis}
    command: redis-server --save ""
  proxy: {image: traefik, volumes: ["/var/run/docker.sock:/var/run/docker.sock"]}
  worker: {build: ..}
  debugger: {image: debugger, profiles: [debug]}
"""


@pytest.mark.parametrize("place", [CONFIG, ".devcontainer.json", ".devcontainer/python/devcontainer.json"])
@pytest.mark.parametrize("saved", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")])
def test_reads_it_as_people_save_it_in_each_place(place, saved):
    found = reading.read(in_memory({place: saved(AS_TYPED)}), "shop", {}).settings
    env = {"URL": "https://example.test/*x*/,}", "WORKERS": "2"}
    assert found == DevContainer(place, "python:3.13", setup="pip install -e '.[dev]'", env=env)


def test_takes_the_first_place_and_names_the_others():
    others = {".devcontainer.json": {"image": "two"}, ".devcontainer/x/devcontainer.json": {"image": "three"}}
    found = read({"image": "one"}, others).settings
    assert found.image == "one" and [note.partition(",")[0] for note in found.left_out] == list(others)
    assert reading.read(in_memory({".devcontainer/README": ""}), "shop", {}).settings == DevContainer()


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(' ",}]/*\\\na'),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text('a/*",'), inner, max_size=3),
    max_leaves=8,
)


@given(VALUES, st.sampled_from(['// "x, ]', '/* "\n// */', ""]))
def test_comments_and_last_commas_change_nothing(value, comment):
    lines = json.dumps({"value": value}, indent=1).split("\n")
    closes = [line.strip()[0] in "]}" for line in lines[1:]] + [False]
    typed = "".join(f"{line}{',' * last} {comment}\n" for line, last in zip(lines, closes, strict=True))
    assert parse_jsonc(typed, "file") == {"value": value}


KEYS = "image build dockerfile args features containerEnv postCreateCommand workspaceFolder workspaceMount runServices"
FIELDS = "image build environment env_file volumes ports command healthcheck depends_on extends user test context"


def shapes(names):
    leaves = st.none() | st.booleans() | st.integers(0, 9) | st.sampled_from(["", "x", "..", "${", "/", "app", "'"])
    keys = st.sampled_from(names.split())
    nested = st.recursive(leaves, lambda inner: st.lists(inner) | st.dictionaries(keys, inner), max_leaves=4)
    return st.dictionaries(keys, nested, max_size=3)


@settings(max_examples=150)
@given(shapes(KEYS), shapes(FIELDS), st.booleans())
def test_any_shape_gives_valid_settings_or_an_error(config, service, composed):
    services = {"app": {"image": "python"}, "db": {"image": "postgres"} | service}
    found = read(config | (WITH_COMPOSE if composed else {}), {COMPOSE: {"services": services}}).settings
    assert found.path == CONFIG
    for one in found.services.values():
        ServiceSettings(**vars(one))


def test_a_compose_file_gives_services_variables_and_a_recipe(monkeypatch):
    monkeypatch.setenv("OF_THE_SERVER", "secret")
    monkeypatch.setenv("VERSION", "secret")
    files = {
        COMPOSE: STACK,
        ".devcontainer/more.yml": "services: {db: {environment: [POSTGRES_PASSWORD=$PASSWORD], user: !reset null}}",
        ".devcontainer/.env": "\ufeffPASSWORD='pa$$ #1'\r\n",
        ".devcontainer/app.env": "export GREETING=hello # there\nSEEN=$OF_THE_SERVER\n",
        ".devcontainer/Dockerfile": "ARG VARIANT\nFROM python:$VARIANT\n",
        "shared/base.yml": "services: {redis: {image: 'redis:7', command: other, expose: [6379]}}",
    }
    config = {"dockerComposeFile": ["compose.yml", "more.yml"], "service": "app", "postCreateCommand": "npm ci"}
    found = read(config | {"workspaceFolder": "/workspaces/${localWorkspaceFolderBasename}"}, files, FROM_PROJECT="1")
    assert found.settings.services == {
        "db": Service(
            "postgres:16",
            {"POSTGRES_DB": "shop", "QUIET": "no", "MODE": "010", "POSTGRES_PASSWORD": "pa$$ #1"},
            ports=[5432],
            ready=["/bin/sh", "-c", "pg_isready -U $POSTGRES_USER"],
            data=["/var/lib/postgresql/data"],
        ),
        "cache": Service("redis:7", command=["redis-server", "--save", ""], ports=[6379]),
    }
    assert found.settings.env == {
        "GREETING": "hello",
        "SEEN": "",
        "DATABASE_URL": "postgres://db:5432/shop",
        "PYTHONPATH": "/sandbox/workspace/src",
    }
    assert (found.settings.setup, found.recipe.context, found.recipe.parents) == ("npm ci", "", ["python:3"])
    assert found.recipe.arguments == {"VARIANT": "3", "FROM_PROJECT": "1"}
    named = ("cap_add", "docker.sock", "absent.env", "/etc/environment", "outside.env", "initdb.d", "proxy", "worker")
    assert all(word in note for word, note in zip(named, found.settings.left_out, strict=True))


def test_interpolates_as_compose_does():
    required = []
    source = "$$A $A ${A} ${E-x}|${E:-x} ${U-${A}y} ${A:+z}${E:+z}${E+w} ${U:?set it}${E?} $ 5$"
    assert interpolate(source, {"A": "a", "E": ""}, required) == "$A a a |x ay zw  $ 5$" and required == ["U"]
    lines = 'A=1\n# B=2\nC="x\\n$A\n\\$A" # c\nD = two words \nE=\nF=a#b\nG\nH\n'
    expected = {"A": "1", "C": "x\n1\n$A", "D": "two words", "E": "", "F": "a#b", "G": "g"}
    assert parse_env_file(lines, {"G": "g"}) == expected


def test_leaves_out_what_would_loosen_the_sandbox(monkeypatch):
    monkeypatch.setenv("TOKEN", "secret")
    found = read(
        {
            "image": "python",
            "initializeCommand": "touch /x",
            "privileged": True,
            "mounts": ["source=/,target=/host,type=bind"],
            "runArgs": ["--network=host"],
            "workspaceMount": "source=/,target=/src,type=bind",
            "features": {"example.test/features/docker-in-docker:2": {}},
            "containerEnv": {"A": "${localEnv:TOKEN}", "B": "${localEnv:OWN}-${env:TOKEN:none}", "HTTP_PROXY": "x"},
            "remoteEnv": {"PATH": "${containerWorkspaceFolder}/bin", "C": "${containerEnv:B}/${containerEnv:LANG}"},
        },
        OWN="own",
    ).settings
    assert (found.image, found.recipe, found.setup, found.start) == ("python", None, None, None)
    path = "/sandbox/workspace/bin:${containerEnv:PATH}"
    assert found.env == {"B": "own-none", "PATH": path, "C": "own-none/${containerEnv:LANG}"}
    named = ("workspaceMount", "docker-in-docker", "HTTP_PROXY", "initializeCommand", "privileged, mounts, runArgs")
    assert all(word in note for word, note in zip([*named, "TOKEN"], found.left_out, strict=True))


def test_commands_keep_their_order_their_own_shells_and_their_folder(tmp_path):
    found = read(
        {
            "workspaceFolder": "/workspaces/shop/web app",
            "postCreateCommand": {"one": "false; echo three # a comment", "two": ["echo", "$four; 'x'"]},
            "updateContentCommand": 'basename "$PWD"',
            "onCreateCommand": "cd .. && echo one",
            "postStartCommand": {"waits": "cat fifo", "feeds": "echo five > fifo; exit 3"},
        }
    ).settings
    (tmp_path / "web app").mkdir()
    script = f"mkfifo 'web app/fifo'\n{found.setup}\n{found.start}"
    done = subprocess.run(["bash", "-ec", script], cwd=tmp_path, capture_output=True, text=True)
    assert (done.stdout, done.returncode) == ("one\nweb app\nthree\n$four; 'x'\nfive\n", 3)


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))
BUILD = {"build": {"dockerfile": "Dockerfile"}}
DOCKERFILE = ".devcontainer/Dockerfile"


@pytest.mark.parametrize(
    ("config", "files", "cause"),
    [
        ('/* a\nb */ {"image": "x"\n"name": 1}', {}, "line 3, column 1"),
        ('{"image": "x"}'.encode("utf-16"), {}, "UTF-8"),
        ("[" * 100_000, {}, "nested too deeply"),
        (" " * 300_000, {}, "more than 262144 bytes"),
        (LinkTo("/etc/passwd"), {}, "leads outside"),
        ({"containerEnv": {"A": "\0"}}, {}, "holds a character"),
        ({"image": "sandboxd-build-pr_other:1"}, {}, "`project build` made"),
        ({"image": "registry.test/sandboxd-build-pr_other@sha256:00"}, {}, "`project build` made"),
        ({"image": "3fa"}, {}, "is an id"),
        ({"image": "x\nRUN y"}, {}, "not the name of an image"),
        (BUILD, {DOCKERFILE: "ARG A=sandboxd-bui\nfrom \\\n ${A}ld-pr_other:1"}, "`project build` made"),
        (BUILD, {DOCKERFILE: "FROM x\nCOPY --from=sha256:3fa / /"}, "is an id"),
        (BUILD, {DOCKERFILE: LinkTo("../../Dockerfile")}, "leads outside"),
        ({"build": {"dockerfile": "/etc/passwd"}}, {}, "leads outside"),
        ({"build": {"dockerfile": "D", "context": "../.."}}, {".devcontainer/D": "FROM x"}, "leads outside"),
        ({"dockerFile": "D", "context": "../up"}, {".devcontainer/D": "FROM x", "up": LinkTo("..")}, "leads outside"),
        ({"image": "x", "features": {"../../f": {}}}, {}, "leads outside"),
        ({"image": "x", "features": {"y": {"z": "${localEnv:U:$}{localEnv:HOME}"}}}, {}, "spells out"),
        ({"dockerComposeFile": "../../compose.yml"}, {}, "leads outside"),
        (WITH_COMPOSE, {COMPOSE: "services:\n  app: [\n"}, "compose.yml, line 3"),
        (WITH_COMPOSE, {COMPOSE: "services: {web: {image: x}}"}, "no service app; it has web"),
        (WITH_COMPOSE, {COMPOSE: "services: {app: {image: 'x${TAG:?}'}}"}, "--env TAG=VALUE"),
        (WITH_COMPOSE, {COMPOSE: "services: {app: {build: /etc}}"}, "leads outside"),
        (WITH_COMPOSE, {COMPOSE: "services: {app: {extends: app}}"}, "extends itself"),
        (WITH_COMPOSE, {COMPOSE: "include: [/etc/compose.yml]"}, "leads outside"),
        (WITH_COMPOSE, {COMPOSE: BOMB}, "grow too large"),
        (WITH_COMPOSE, {COMPOSE: "", ".env": "A=x\n" + "A=$A$A\n" * 60}, "grows longer"),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) and value[0].isalpha() else "",
)
def test_a_file_that_cannot_be_used_says_why(config, files, cause):
    found = read(config, files).settings
    assert cause in found.error and found == DevContainer(CONFIG, error=found.error)


def test_the_builder_gets_no_link_that_leads_out_of_its_context():
    config = {"build": {"dockerfile": "Dockerfile", "context": "../app", "options": ["-v", "/:/host"]}}
    files = in_memory(
        {
            CONFIG: config | {"features": {"./tool": "2"}, "initializeCommand": "touch /x"},
            DOCKERFILE: "FROM python",
            ".devcontainer/tool/devcontainer-feature.json": "{}",
            ".devcontainer/tool/install.sh": LinkTo("../../install.sh"),
            ".devcontainer/tool/devcontainer-features.env": LinkTo("/etc/passwd"),
            "install.sh": "true",
            "app/a": "a",
            "app/deep/around": LinkTo("../../app/a"),
            "app/beside": LinkTo("../install.sh"),
            "app/outside": LinkTo("../../x"),
            "app/absolute": LinkTo("/etc/passwd"),
        }
    )
    made = recipe.builder_files(reading.read(files, "shop", {}).recipe, files)
    assert [path for path in made if path.startswith("context/")] == ["context/a", "context/deep/around"]
    assert made["context/deep/around"] == recipe.Link("../a")
    assert made[".devcontainer/tool/install.sh"] == files.entries["install.sh"]
    assert ".devcontainer/tool/devcontainer-features.env" not in made
    build = {"dockerfile": "../Dockerfile", "context": "../context", "args": {}}
    assert json.loads(made[CONFIG]) == {"build": build, "features": {"./tool": {"version": "2"}}}


def test_a_recipe_changes_only_with_what_the_image_is_made_from():
    files = {DOCKERFILE: "FROM python\nCOPY needs.txt /\n", "needs.txt": "a", "code.py": ""}
    config = {"build": {"dockerfile": "Dockerfile", "context": ".."}}
    first = read(config, files).settings.recipe
    assert read(config | {"postCreateCommand": "x"}, files | {"code.py": "1"}).settings.recipe == first
    assert read(config, files | {"needs.txt": "b"}).settings.recipe != first


def test_a_projects_own_fields_win():
    services = {"db": Service("postgres"), "cache": Service("redis")}
    file = DevContainer(CONFIG, "python", setup="a", start="b", env={"A": "1", "B": "1"}, services=services)
    project = Project("pr_1", "shop", "repo", 0, devcontainer_file=file)
    assert (project.effective.image, project.effective.setup, project.effective.start) == ("python", "a", "b")
    assert project.repository_names("python") and project.effective.repository_names("postgres")

    own = {"image": "python", "setup": "c", "start": "d", "env": {"A": "2"}, "services": {"db": Service("postgres")}}
    merged = Project("pr_1", "shop", "repo", 0, devcontainer_file=file, **own).effective
    assert (merged.setup, merged.start, merged.env, merged.services) == ("c", "d", {"A": "2", "B": "1"}, services)
    assert [merged.repository_names(image) for image in ("python", "postgres", "redis")] == [False, False, True]
    assert merged.effective == merged
    same_port = Project("pr_1", "shop", "repo", 0, devcontainer_file=file, services={"mine": Service("postgres:18")})
    assert set(same_port.effective.services) == {"mine", "cache"}

    project.devcontainer = False
    assert project.effective == Project("pr_1", "shop", "repo", 0, devcontainer=False)


def test_an_outdated_build_is_used_and_named():
    project = Project("pr_1", "shop", "repo", 0, devcontainer_file=DevContainer(CONFIG, recipe="new", setup="own"))
    assert devcontainer_notes.obstacle(project).code == "image_not_built"
    project.built_image = BuiltImage("built:1", "old", setup="feature")
    assert (project.effective.image, project.effective.setup) == ("built:1", "feature && own")
    assert not devcontainer_notes.obstacle(project) and "project build shop" in devcontainer_notes.left_out(project)[0]
