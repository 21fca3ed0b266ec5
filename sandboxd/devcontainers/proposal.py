"""Proposes a new project's settings from what its repository holds."""

import posixpath
import re
from dataclasses import dataclass, field

from sandboxd.devcontainers import compose_services, lock_files, reading
from sandboxd.devcontainers.compose import ComposeProject
from sandboxd.devcontainers.files import RepositoryFiles
from sandboxd.devcontainers.values import text
from sandboxd.errors import Invalid
from sandboxd.rules.sandboxes.devcontainer import in_turn
from sandboxd.rules.sandboxes.services import Service

_COMPOSE_FILES = ("compose.yaml", "compose.yml", "docker-compose.yaml", "docker-compose.yml")
_DATABASES = re.compile(
    r"postgres(ql)?|postgis|pgvector|timescaledb(-ha)?|mysql(-server)?|mariadb|mongo(db)?|redis(-stack(-server)?)?"
    r"|valkey|memcached|rabbitmq|elasticsearch|opensearch|clickhouse-server|cassandra|cockroach|neo4j|couchdb"
)


@dataclass(frozen=True)
class Proposal:
    """Settings for a project. What its devcontainer.json already gives is not repeated."""

    setup: str | None = None
    image: str | None = None
    services: dict[str, Service] = field(default_factory=dict)
    hosts: list[str] = field(default_factory=list)
    """Where its packages come from, which agents need only to add one."""
    notes: list[str] = field(default_factory=list)


def propose(files: RepositoryFiles, name: str) -> Proposal:
    file, installs = reading.read(files, name, {}).settings, lock_files.installs(files)
    notes = [f"Sandboxes will follow {file.path}."] if file.path and not file.error else []
    image = None
    if not (file.image or file.recipe):
        image = next((install.image for install in installs if install.image), None)
        for install in installs:
            # Ours has Python and Node, and each other language's image has that language alone.
            if image and not install.runs_in(image):
                notes.append(f"{install.file} calls for `{install.command}`, which {image} cannot run.")
        installs = [install for install in installs if not image or install.runs_in(image)]
    elif file.image:
        installs = [install for install in installs if install.runs_in(file.image)] or installs
    setup = in_turn(*(install.command for install in installs))
    if file.setup and setup and (missing := _missing_requirements(files, file.setup)):
        notes.append(f"Its set-up installs from {missing}, which is not in the repository.")
    elif file.setup:
        setup = None
    services = {} if file.services else _databases(files, notes)
    return Proposal(setup, image, services, lock_files.hosts(files, installs), notes)


def _missing_requirements(files: RepositoryFiles, setup: str) -> str | None:
    """A requirements file that set-up or one of its scripts names, and that a move to a lock file has removed."""
    source = files.with_scripts(setup)
    for path in re.findall(r"pip3? install [^\n;&|]*?-r ([\w./-]+\.txt)", source):
        if source.count(path) == 1 and not any(
            f"/{known}".endswith(f"/{path.lstrip('./')}") for known in files.entries
        ):
            return str(path)
    return None


def _databases(files: RepositoryFiles, notes: list[str]) -> dict[str, Service]:
    """The databases of the repository's compose file. Its other services are the application itself, or its tools."""
    if not (path := next(filter(files.has, _COMPOSE_FILES), None)):
        return {}
    overrides = [f"{posixpath.splitext(path)[0]}.override.{end}" for end in ("yaml", "yml")]
    left_out: list[str] = []
    try:
        project = ComposeProject(files, [path, *filter(files.has, overrides)], {})
        images = {name: text(project.services[name].get("image"), name) for name in project.services}
        chosen = [
            name
            for name in compose_services.started(project, None)
            if _DATABASES.fullmatch(re.split("[:@]", images[name].rpartition("/")[2])[0])
        ]
        services = compose_services.convert(project, chosen, left_out)
        for name in chosen:
            for outer, own in compose_services.published(project.services[name])[:1]:
                if outer != own:
                    notes.append(f"{name} will answer on its own port, {own}, and not on {outer}.")
    except (Invalid, RecursionError) as problem:
        notes.append(f"No service is proposed from {path}: {problem}.")
        return {}
    notes += [f"Left out of {path}: {note}." for note in left_out]
    return services
