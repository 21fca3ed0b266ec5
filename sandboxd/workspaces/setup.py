"""A project's set-up command, run again only when something that it depends on has changed."""

import codecs
import hashlib
import json
import os
import re
import shlex
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from importlib.resources import files

from sandboxd.errors import Problem
from sandboxd.link import remote
from sandboxd.link.session import Link
from sandboxd.workspaces import saving
from sandboxd.workspaces.git import GitFailed
from sandboxd.workspaces.in_sandbox import Tail, step
from sandboxd.workspaces.remotes.mirror import Mirror

_MANIFESTS = """
package.json package-lock.json npm-shrinkwrap.json pnpm-lock.yaml pnpm-workspace.yaml .pnpmfile.cjs yarn.lock
bun.lock bun.lockb bunfig.toml .npmrc .yarnrc* .yarn/** patches/** *.patch *.tgz .nvmrc .node-version pyproject.toml
setup.cfg *requirements* *requirements*/** *constraints* uv.lock uv.toml poetry.lock poetry.toml pdm.lock Pipfile*
pylock*.toml .python-version *.whl Cargo.toml Cargo.lock .cargo/** rust-toolchain* go.mod go.sum go.work* Gemfile*
*.gemspec .ruby-version .tool-versions .gitmodules pom.xml *.gradle *.gradle.kts gradle.lockfile *.versions.toml
composer.json composer.lock mix.exs mix.lock *.csproj packages.lock.json deno.json deno.lock environment.y*ml
"""
_ANYWHERE = [f":(glob)**/{name}" for name in _MANIFESTS.split()]
_INSTALLER = re.compile(
    r"(npm (ci|install|i)|(pnpm|bun) (install|i)|yarn( install)?|corepack (enable|install)|uv sync|(poetry|pdm) install"
    r"|pipenv (install|sync)|cargo fetch|go mod download|bundle install)( --?\S+( [\w,=-]+)?)*"
    r"|(python[\d.]* -m venv|uv venv)( \S+)*|(\.|source) \S+/bin/activate|cd \S+"
)
_PIP = re.compile(r"(?:(?:\S*/)?(?:python[\d.]* -m pip|pip[\d.]*)|uv pip) (?:install|sync) (.+)")

# Manifests that run or copy the repository's own code while installing: then any file may matter.
_BUILDS = (
    r'"(pre|post)?(install|prepare)" *: *"([^h]|h[^u]|husky[^"]*[;&|])|"file:'
    r"|maturin|scikit.build|mesonpy|[Cc]ython|ext.modules|build\.hooks|editable *= *false|\{ *path *="
    r"|^ *(\.|file:)|@ *file:"
)
_BUILDERS = ("*package.json", "*pyproject.toml", "*requirements*.txt")
_CHECK = f"""
marks=.git/sandboxd command=$1 builds=$2 did='' old='' new=''
shift 2
[ ! -s $marks/files ] || read -r new <$marks/files
[ ! -s $marks/setup ] || read -r did old <$marks/setup
if [ "$did" = "$command" ]; then
  [ "$old" != "$new" ] || exit 0
  if git diff --quiet "$old" "$new" -- "$@"; then
    git grep -qE "$builds" "$new" -- {shlex.join(_BUILDERS)}
    [ $? != 1 ] || exit 0
  fi
fi
[ ! -d $marks ] || : >$marks/setup
exit 1
"""
_COMPARE = 'base=$1; shift; read -r now <.git/sandboxd/files && git diff --quiet "$base" "$now" -- "$@"'
_INSTALLATION = files(__package__).joinpath("installation.sh").read_text()
_WRAPPER = files(__package__).joinpath("setup.bash").read_text()
_CHECKED_LINES = files(__package__).joinpath("checked_lines.bash").read_text()
_LEFT_RUNNING = re.compile(r"sandboxd: (ended what set-up left running: .*)\n?\Z")
# Unlike pip, uv leaves compiling to the first import, which every clone would do again.
_SHARED = {"UV_COMPILE_BYTECODE": "1"}
# Refreshing the index now spares a later move, or the agent's first `git status`, from reading every file.
_RECORD = """
read -r at <.git/sandboxd/files && echo "$1 $at" >.git/sandboxd/setup
git update-index -q --refresh
"""


def inputs(command: str) -> list[str] | None:
    """Pathspecs of the files that `command` depends on. None, unless it only installs packages: any file may matter."""
    if re.search(r"[$`|<>()*]|--no-editable", command):
        return None
    named = []
    for part in filter(str.strip, re.split(r"&&|[;\n]", command)):
        text = re.sub(r"^(\w+=\S* )+", "", " ".join(part.split()))
        if pip := _PIP.fullmatch(text):
            try:
                words = shlex.split(pip[1])
            except ValueError:
                return None
            for before, word in zip(["", *words], words, strict=False):
                if before in ("-e", "--editable"):
                    named.append(":(glob)**/setup.py")
                elif before in ("-r", "-c", "--requirement", "--constraint") or word.endswith(".txt"):
                    named.append(f":(glob)**/*.{word.rpartition('.')[2]}")  # one such file may include another
                elif not re.fullmatch(r"(--[\w-]+=)?https?://\S+|[\w-][^/]*", word):
                    return None  # a folder of the repository is copied in
        elif not _INSTALLER.fullmatch(text):
            return None
    return [*_ANYWHERE, *named]


async def digest_inputs(mirror: Mirror, commit: str, command: str) -> str:
    """Digest the files of a commit that `command` depends on, by the rule that `is_current` applies in a sandbox."""
    git, pathspecs = mirror.git, inputs(command)
    if pathspecs is not None:
        try:
            await git.run(mirror.path, "grep", "-qE", _BUILDS, commit, "--", *_BUILDERS)
        except GitFailed:  # No manifest builds the repository's code.
            nothing = await git.run(mirror.path, "hash-object", "-t", "tree", "--stdin")
            listed = await git.run(mirror.path, "diff-tree", "-r", "-z", nothing, commit, "--", *pathspecs)
            return hashlib.sha256(os.fsencode(listed)).hexdigest()
    return await git.run(mirror.path, "rev-parse", f"{commit}^{{tree}}")


def left_running(log: str) -> str | None:
    """The runner's last line, if it names processes that it had to end."""
    return found[1] if (found := _LEFT_RUNNING.search(log[-2000:])) else None


def with_checked_lines(command: str) -> str:
    """A script like `command`, which under `-e` also ends at a line `a && b` whose `a` fails."""
    if "&&" not in command.strip().rpartition("\n")[0]:
        return command
    return f'{_CHECKED_LINES}eval "$(_sandboxd_checked {shlex.quote(command)})"'


def _digest(command: str) -> str:
    return hashlib.sha256(command.encode()).hexdigest()


async def is_current(link: Link, command: str) -> bool:
    """Whether the command has already run on all that it depends on."""
    check = ["sh", "-c", _CHECK, "setup", _digest(command), _BUILDS, *(inputs(command) or ())]
    return (await link.call("exec", {"argv": check}))["exit_code"] == 0


async def manifests_differ(link: Link, command: str, base: str) -> bool:
    """Whether a manifest or a lock file of the workspace is not as in the commit `base`."""
    named = [*_ANYWHERE, ":(glob)**/setup.py", *(inputs(command) or ())]
    return bool((await link.call("exec", {"argv": ["sh", "-c", _COMPARE, "setup", base, *named]}))["exit_code"])


async def run(
    link: Link,
    command: str,
    on_output: Callable[[str], Awaitable[None]],
    *,
    token: str = "",
    secrets: Mapping[str, str] | None = None,
    shared: bool = False,
) -> None:
    """Runs the command, and ends what it leaves running.

    `token` is its proxy credential, and `secrets` are variables that it alone gets. A `shared` result will be cloned.
    """
    tail, decoder = Tail(), codecs.getincrementaldecoder("utf-8")("replace")

    async def output(data: bytes) -> None:
        await tail(data)
        if text := decoder.decode(data):
            await on_output(text)

    script = with_checked_lines(command)
    argv = ["sh", "-c", 'exec "$(command -v bash || echo sh)" -c "$1" setup "$2"', "setup", _WRAPPER, script]
    env = {"SANDBOXD_PROXY_TOKEN": token, **(_SHARED if shared else {})}
    await saving.ask(link, "before-setup")
    if secrets:
        env["SANDBOXD_SETUP_SECRETS"] = json.dumps(secrets)
    if status := await remote.run(link, argv, env=env, proxy="setup", on_stdout=output):
        raise Problem("setup", f"The set-up command ended with status {status}.\n{tail.last_lines()}".strip())
    await link.call("exec", {"argv": ["sh", "-c", _RECORD, "setup", _digest(command)]})
    await saving.ask(link, "after-setup")


@asynccontextmanager
async def undone_on_failure(link: Link) -> AsyncIterator[None]:
    """Puts the installed packages back if set-up fails within. `npm ci`, for one, starts by deleting them."""

    async def installation(action: str, code: str, failure: str) -> None:
        await step(link, ["sh", "-ec", _INSTALLATION, "installation", action], code, failure)

    await installation("keep", "setup", "Cannot copy the installed packages aside")
    try:
        yield
    except Problem as problem:
        if problem.code == "setup":
            await installation("return", "checkout", "Cannot put the installed packages back")
        raise
    await installation("drop", "checkout", "Cannot remove the copy of the installed packages")
