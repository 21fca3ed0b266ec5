"""The command that installs a repository's packages, by the lock files and manifests that it has."""

import posixpath
import re
import shlex
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace

from sandboxd.devcontainers.files import RepositoryFiles
from sandboxd.errors import Invalid
from sandboxd.rules import host_patterns

_LARGEST = 16 * 2**20
_ACTIVATE = ". .venv/bin/activate"
_NOT_THE_PROJECT = re.compile(r"\..*|docs?|examples?|samples?|tests?|fixtures|benchmarks?|vendor|third.party|scripts")
# Where a lock file or a tool's settings say that packages come from. Home pages and funding links are not that.
_SOURCE = re.compile(
    r"""(?:\b(?:resolved|tarball|registry|npmRegistryServer|index-url|remote|url|index)["']?\s*[:= ]\s*["']?"""
    r"""(?:sparse\+)?|<url>)https?\\?://(?:[^/@\s"]+@)?([\w.-]+(?::\d+)?)"""
)
_PAGES = re.compile(r'"(?:funding|support|authors)": *(?:\[[^\]]{0,9999}\]|\{[^}]{0,9999}\})')
_TOOL_SETTINGS = (".npmrc", ".yarnrc", ".yarnrc.yml", "bunfig.toml", "uv.toml", ".cargo/config.toml")


@dataclass(frozen=True)
class Install:
    file: str
    language: str
    command: str
    image: str | None = None
    """An image with the language's tools. None if ours has them."""

    def runs_in(self, image: str) -> bool:
        """Whether that image is one for this language, to judge by its name."""
        return bool(re.search(_IMAGES_OF[self.language], image))


_IMAGES_OF = {
    "python": "python|conda|universal",
    "node": "node|universal",
    "go": r"golang|/go\b|universal",
    "java": "maven|gradle|temurin|java|jdk|universal",
    "rust": "rust",
    "ruby": "ruby|universal",
    "php": "php|universal",
    "elixir": "elixir",
}

# The first file of each language that a folder has decides that language's step.
_INSTALLS = (
    Install("uv.lock", "python", f"pip install uv && uv sync --frozen --all-packages && {_ACTIVATE}"),
    Install("poetry.lock", "python", f"pip install poetry && python -m venv .venv && poetry install && {_ACTIVATE}"),
    Install("pdm.lock", "python", f"pip install pdm && python -m venv .venv && pdm install && {_ACTIVATE}"),
    Install(
        "Pipfile.lock", "python", f"pip install pipenv && python -m venv .venv && pipenv sync --dev && {_ACTIVATE}"
    ),
    Install("requirements.txt", "python", "pip install -r requirements.txt"),
    Install("pyproject.toml", "python", "pip install -e ."),
    Install("setup.py", "python", "pip install -e ."),
    Install("pnpm-lock.yaml", "node", "npm install -g pnpm && pnpm install --frozen-lockfile"),
    Install("yarn.lock", "node", "npm install -g yarn && yarn install --frozen-lockfile"),
    Install("bun.lock", "node", "npm install -g bun && bun install --frozen-lockfile"),
    Install("bun.lockb", "node", "npm install -g bun && bun install --frozen-lockfile"),
    Install("package-lock.json", "node", "npm ci"),
    Install("npm-shrinkwrap.json", "node", "npm ci"),
    Install("package.json", "node", "npm install"),
    Install("go.work", "go", "go mod download", "golang"),
    Install("go.mod", "go", "go mod download", "golang"),
    Install("Cargo.lock", "rust", "cargo fetch --locked", "rust"),
    Install("Cargo.toml", "rust", "cargo fetch", "rust"),
    # Maven fetches a test runner's parts only once it runs tests, and Gradle a task's only for that task.
    Install("pom.xml", "java", "mvn -B test -Dmaven.test.failure.ignore", "maven"),
    Install("gradlew", "java", "./gradlew --no-daemon testClasses", "gradle"),
    Install("build.gradle.kts", "java", "gradle --no-daemon testClasses", "gradle"),
    Install("build.gradle", "java", "gradle --no-daemon testClasses", "gradle"),
    Install("Gemfile", "ruby", "bundle install", "ruby"),
    Install("Gemfile.lock", "ruby", "bundle install", "ruby"),
    Install("composer.lock", "php", "composer install --no-interaction", "mcr.microsoft.com/devcontainers/php"),
    Install("mix.lock", "elixir", "mix local.hex --force && mix local.rebar --force && mix deps.get", "elixir"),
)


def text_of(files: RepositoryFiles, path: str) -> str:
    """A file's text, or nothing if it is missing or unfit. A proposal can do without any one file."""
    with suppress(Invalid):
        return files.text(path, _LARGEST)
    return ""


def installs(files: RepositoryFiles) -> list[Install]:
    """A step for each language at the root. For any other, one for each top folder that has it, as `backend/` may."""
    found = _in_folder(files, "")
    at_root = {install.language for install in found}
    for folder in sorted({path.partition("/")[0] for path in files.entries if path.count("/") == 1}):
        for install in [] if _NOT_THE_PROJECT.fullmatch(folder) else _in_folder(files, folder):
            if install.language not in at_root and len(found) < 8:
                command = f"cd {shlex.quote(f'./{folder}')} && {install.command} && cd .."
                found.append(replace(install, file=f"{folder}/{install.file}", command=command))
    return found


def _in_folder(files: RepositoryFiles, folder: str) -> list[Install]:
    def content(name: str) -> str:
        return text_of(files, posixpath.join(folder, name))

    found: dict[str, Install] = {}
    for install in _INSTALLS:
        if install.language in found or not files.has(posixpath.join(folder, install.file)):
            continue
        command, image = install.command, install.image
        if install.file == "pyproject.toml" and not re.search(
            r"(?m)^\[(project|build-system)\]", content(install.file)
        ):
            continue  # It only holds tools' settings.
        if install.file == "requirements.txt":
            extra = ("requirements-dev.txt", "requirements_dev.txt", "dev-requirements.txt", "requirements-test.txt")
            command += "".join(f" -r {name}" for name in extra if files.has(posixpath.join(folder, name)))
        elif command == "pip install -e .":
            extras = re.search(r"(?ms)^\[project\.optional-dependencies\](.*?)(?:^\[|\Z)", content("pyproject.toml"))
            if named := re.findall(r"(?m)^(dev|tests?|testing) *=", extras[1] if extras else ""):
                command = f"pip install -e '.[{','.join(named)}]'"
        elif install.file in ("pnpm-lock.yaml", "yarn.lock"):
            command = _with_pinned_tool(command, content("package.json"), content(install.file))
        elif install.language == "ruby" and (version := re.search(r"\d+\.\d+(\.\d+)?", content(".ruby-version"))):
            image = f"ruby:{version[0]}"
        found[install.language] = replace(install, command=command, image=image)
    return list(found.values())


def _with_pinned_tool(command: str, manifest: str, lock: str) -> str:
    """The command with the version of pnpm or Yarn that the repository asks for."""
    pinned = re.search(r'"packageManager" *: *"(pnpm|yarn)@(\d[\d.]*)', manifest)
    if "__metadata:" in lock[:1000]:  # Yarn 2 and later, which npm has under another name.
        version = f"@{pinned[2]}" if pinned else ""
        return f"npm install -g @yarnpkg/cli-dist{version} && yarn install --immutable"
    return command.replace(f"-g {pinned[1]} ", f"-g {pinned[1]}@{pinned[2]} ") if pinned else command


def hosts(files: RepositoryFiles, found: Iterable[Install]) -> list[str]:
    """The hosts that the repository's lock files and tool settings name as its packages' sources."""
    named: dict[str, None] = {}
    for path in [*(install.file for install in found), *_TOOL_SETTINGS, "Gemfile.lock"]:
        source = text_of(files, path)
        if path.endswith("pom.xml"):
            source = "".join(re.findall(r"(?s)<(?:pluginR|r)epositories>.{0,9999}?</(?:pluginR|r)epositories>", source))
        elif path.endswith(("package.json", "setup.py")):
            continue
        for host in set(_SOURCE.findall(_PAGES.sub("", source))):
            with suppress(Invalid):
                named[host_patterns.normalize(host)] = None
    return sorted(named)[:20]
