"""What `init` proposes for a repository."""

import pytest

from sandboxd.devcontainers.proposal import Proposal, propose
from sandboxd.rules.sandboxes.services import Service
from tests.devcontainers.repositories import CONFIG, in_memory

UV = "pip install uv && uv sync --frozen --all-packages && . .venv/bin/activate"


def proposed(files):
    return propose(in_memory(files), "shop")


@pytest.mark.parametrize(
    ("files", "step", "image"),
    [
        ({"uv.lock": "", "requirements.txt": ""}, UV, None),
        ({"poetry.lock": ""}, "poetry install", None),
        ({"pdm.lock": ""}, "pdm install", None),
        ({"Pipfile.lock": ""}, "pipenv sync --dev", None),
        ({"requirements.txt": "", "requirements-dev.txt": ""}, "-r requirements.txt -r requirements-dev.txt", None),
        ({"pyproject.toml": "[project]\r\n[project.optional-dependencies]\r\ntest = []"}, "-e '.[test]'", None),
        ({"package-lock.json": "", "pyproject.toml": "[tool.ruff]"}, "npm ci", None),
        ({"pnpm-lock.yaml": "", "package.json": {"packageManager": "pnpm@9.1.0+sha1.0"}}, "pnpm@9.1.0 &&", None),
        ({"yarn.lock": ""}, "yarn install --frozen-lockfile", None),
        ({"yarn.lock": "__metadata:"}, "yarn install --immutable", None),
        ({"bun.lock": ""}, "bun install --frozen-lockfile", None),
        ({"go.mod": ""}, "go mod download", "golang"),
        ({"Cargo.lock": ""}, "cargo fetch --locked", "rust"),
        ({"pom.xml": ""}, "mvn -B test", "maven"),
        ({"gradlew": "", "build.gradle": ""}, "./gradlew", "gradle"),
        ({"Gemfile.lock": "", ".ruby-version": "ruby-3.3.1\n"}, "bundle install", "ruby:3.3.1"),
        ({"mix.lock": ""}, "mix deps.get", "elixir"),
        ({"my app/package-lock.json": "", "docs/uv.lock": ""}, "cd './my app' && npm ci && cd ..", None),
    ],
)
def test_each_common_lock_file_gives_a_command(files, step, image):
    found = proposed(files)
    assert step in found.setup and found.image == image and not found.notes


def test_a_language_that_the_image_lacks_is_named():
    found = proposed({"go.mod": "", "package-lock.json": ""})
    assert "go mod download" in found.setup and "npm" not in found.setup and "`npm ci`" in found.notes[0]
    assert proposed({"README": ""}) == Proposal()


def test_hosts_are_those_that_packages_come_from():
    package = {"resolved": "https://user:key@npm.example.test/a.tgz", "funding": {"url": "https://tips.example.test"}}
    lock = 'source = { registry = "https://index.example.test:8443/simple" }\n{ url = "https://files.example.test/a" }'
    found = proposed({"package-lock.json": {"packages": {"a": package}}, "uv.lock": lock})
    assert found.hosts == ["files.example.test", "index.example.test:8443", "npm.example.test"]


def test_a_compose_file_gives_its_databases_alone():
    compose = """
        services:
          proxy: {image: traefik}
          db: {image: "postgres:18", environment: ["POSTGRES_PASSWORD=${PASSWORD:?}"]}
          backend: {build: ., environment: {KEY: "${UNSET:?}"}}
    """
    files = {"compose.yml": compose, "compose.override.yml": "services: {db: {ports: ['5433:5432']}}"}
    found = proposed(files | {".env": "PASSWORD=open"})
    assert found.services == {"db": Service("postgres:18", {"POSTGRES_PASSWORD": "open"}, ports=[5432])}
    assert found.notes == ["db will answer on its own port, 5432, and not on 5433."]
    assert not proposed(files).services and "PASSWORD" in proposed(files).notes[0]


def test_a_devcontainer_keeps_its_say_unless_its_set_up_cannot_work():
    files = {CONFIG: {"image": "python", "onCreateCommand": "./create.sh"}, "uv.lock": "", "go.mod": ""}
    files["create.sh"] = "pip install -r requirements/dev.txt"
    kept = proposed(files | {"requirements/dev.txt": ""})
    assert (kept.setup, kept.image) == (None, None)
    assert proposed(files).setup == UV and "requirements/dev.txt" in proposed(files).notes[1]
