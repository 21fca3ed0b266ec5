"""Keeps a copy of what set-up made: in the runtime if it can clone a volume, and else in the blob store."""

import logging
import time

from sandboxd.control.auth import identity
from sandboxd.control.sandboxes import lifecycle
from sandboxd.control.sandboxes.keeper_parts import ProvisionParts
from sandboxd.control.work import sealed_homes
from sandboxd.errors import Problem, TooLarge
from sandboxd.link.session import Link
from sandboxd.rules.sandboxes.environment import LOST, Environment
from sandboxd.rules.sandboxes.sandbox import Sandbox
from sandboxd.store.base import Tx
from sandboxd.store.work import blobs, environments
from sandboxd.workspaces import environment_archive

logger = logging.getLogger(__name__)


async def freeze(parts: ProvisionParts, link: Link, sandbox: Sandbox, build: Environment, note: str | None) -> None:
    """Make a finished build ready for clones. If no copy can be kept, each sandbox runs set-up for itself."""
    try:
        clones = parts.config.sandbox.environments == "auto" and await parts.runtime.freeze(sandbox.id, build.id)
        blob = None if clones else await _pack(parts, link, sandbox)
    except Problem as problem:
        if link.closed:
            raise
        logger.warning("the environment of sandbox %s cannot be kept: %s", sandbox.id, problem.message)
        detail = f"set-up passed, but no copy could be kept, so each sandbox runs it again: {problem.message}"
        return await parts.store.write(fail, sandbox, build, "freeze", detail)

    def finish(tx: Tx) -> bool:
        lifecycle.lock_as_keeper(tx, sandbox)
        if sandbox.user and not identity.may_work(tx, sandbox.user, build.project_id):
            environments.remove(tx, [build.id])  # Set-up may have gone without the secrets.
        kept = environments.update(tx, build.id, state="ready", blob=blob, detail=note, used_at=time.time())
        if kept and blob:
            blobs.keep(tx, blob, None)
        return kept

    if not await parts.store.write(finish) and blob:
        await blobs.discard(parts.store, blob, None)


def fail(tx: Tx, sandbox: Sandbox, build: Environment, reason: str, detail: str) -> None:
    lifecycle.lock_as_keeper(tx, sandbox)
    environments.update(tx, build.id, state="failed", reason=reason, detail=detail, used_at=time.time())


async def _pack(parts: ProvisionParts, link: Link, sandbox: Sandbox) -> str:
    """Set-up may have written a secret to a file, so the archive is sealed as home folders are."""
    try:
        async with blobs.Writer(parts.store, None, parts.config.sandbox.disk) as blob:
            await environment_archive.pack(link, await sealed_homes.sealing(parts.vault, sandbox, blob.write))
            return await blob.finish()
    except TooLarge:
        raise TooLarge("too_large", "it is larger than a sandbox's disk (sandbox.disk)") from None


async def unpack(parts: ProvisionParts, link: Link, sandbox: Sandbox, blob: str) -> None:
    """Fill a new volume from an environment's blob."""
    try:
        archive = await sealed_homes.opened(parts.vault, sandbox, blobs.read(parts.store, blob))
        if archive is None:
            raise Problem(LOST, "another key encrypted it")
        await environment_archive.unpack(link, archive)
    except Problem as problem:
        if link.closed or problem.code == "store":
            raise
        raise Problem(LOST, f"its environment cannot be unpacked: {problem.message}") from problem
