"""Project secrets: encrypted in the store, with a key that is kept elsewhere."""

import hmac
from typing import Annotated

from pydantic import StringConstraints

from sandboxd.control.auth import authorize, identity
from sandboxd.control.auth.keys import KEY_FILE, KEY_VARIABLE, secrets_key
from sandboxd.control.auth.sealing import seal, unseal
from sandboxd.control.auth.vault import Vault
from sandboxd.errors import Conflict, Invalid, NotFound, TooLarge
from sandboxd.rules import access, variables
from sandboxd.rules.access import Principal
from sandboxd.rules.sandboxes.sandbox import Project, Sandbox
from sandboxd.store import projects
from sandboxd.store import secrets as stored
from sandboxd.store.base import Tx
from sandboxd.store.work import environments

SHORTEST = 4
LARGEST = 32 * 2**10
LARGEST_TOTAL = 256 * 2**10
"""Stored size for one project. A process's whole environment has to fit in what the kernel allows."""

SecretName = Annotated[str, StringConstraints(pattern=variables.NAME_PATTERN)]


def topic(project_id: str) -> str:
    return f"secrets:{project_id}"


def _key(vault: Vault) -> str:
    return secrets_key(vault.data_dir, shared=vault.store.shared)


def _own_key(key: str, project_id: str, name: str) -> bytes:
    """Derive one secret's own key, so that a row that is copied to another project opens nothing."""
    return hmac.digest(key.encode(), f"{project_id} {name}".encode(), "sha256")


def listing(tx: Tx, who: Principal, project: Project) -> list[stored.Secret]:
    authorize.require_project(who, project)
    return stored.of_project(tx, project.id)


def _changed(tx: Tx, project: Project) -> None:
    """Retire the project's spare and environments, which had the old secrets. Its awake sandboxes get the new ones."""
    projects.update(tx, project.id)
    environments.remove_of_project(tx, project.id)
    tx.publish(topic(project.id))


async def put(
    vault: Vault, who: Principal, project: Project, name: str, value: str, setup_only: bool | None = None
) -> None:
    """Add or replace a secret. With no `setup_only`, a secret that gets a new value stays as hidden as it was."""
    access.require_admin(who, "change a project's secrets")
    if variables.is_reserved(name):
        raise Invalid("reserved_name", f"sandboxd sets {name} itself; choose another name")
    if len(value.strip()) < SHORTEST:
        raise Invalid(
            "short_secret",
            f"a secret needs {SHORTEST} characters, or masking it would garble every log; for a plain variable, use "
            f"`sandboxd project set {project.name} --env {name}=VALUE`",
        )
    if len(value.encode()) > LARGEST:
        raise TooLarge("too_large", f"a secret may have at most {LARGEST} bytes")
    sealed = seal(_own_key(_key(vault), project.id, name), value)

    def commit(tx: Tx) -> None:
        _changed(tx, project)
        stored.put(tx, project.id, name, sealed, setup_only)
        if sum(len(secret.sealed) for secret in stored.of_project(tx, project.id)) > LARGEST_TOTAL:
            raise TooLarge("too_large", f"project {project.name}'s secrets would take over {LARGEST_TOTAL} bytes")

    await vault.store.write(commit)


def remove(tx: Tx, who: Principal, project: Project, name: str) -> None:
    access.require_admin(who, "change a project's secrets")
    _changed(tx, project)
    if not stored.remove(tx, project.id, name):
        raise NotFound("unknown_secret", f"project {project.name} has no secret {name}")


def environment(tx: Tx, vault: Vault, sandbox: Sandbox, setup_only: bool = False) -> dict[str, str]:
    """The variables of every process in a sandbox, or with `setup_only` those that set-up gets on top.

    A sandbox that wakes only to be removed gets none, so no lost key can block that.
    """
    project_id = sandbox.project_id
    if not project_id or sandbox.kind != "cloud" or sandbox.restricted or sandbox.removal:
        return {}
    if not (rows := [row for row in stored.of_project(tx, project_id) if row.setup_only == setup_only]):
        return {}
    if sandbox.user and not identity.may_work(tx, sandbox.user, project_id):
        return {}
    key, found = _key(vault), {}
    for row in rows:
        if (value := unseal(_own_key(key, project_id, row.name), row.sealed)) is None:
            fix = f"restore {KEY_VARIABLE} or {KEY_FILE}, or set it again with `sandboxd project secret set`"
            raise Conflict("secrets_key", f"the secret {row.name} was encrypted with another key; {fix}")
        found[row.name] = value
    return found
