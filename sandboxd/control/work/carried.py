"""Keeps track of the uncommitted files that were carried into a tree's sandboxes, so that none is published unasked."""

import tempfile
from dataclasses import asdict

from pydantic import TypeAdapter

from sandboxd.rules.sandboxes.source import Source
from sandboxd.store.base import Store, Tx
from sandboxd.store.work import blobs
from sandboxd.store.work import carried as rows
from sandboxd.store.work.carried import CarriedRow
from sandboxd.workspaces import Workspaces
from sandboxd.workspaces.publish import carried
from sandboxd.workspaces.publish.carried import Carried, Hold, Holds
from sandboxd.workspaces.work import open_work

_CARRIED = TypeAdapter(Carried)


async def remember(store: Store, workspaces: Workspaces, sandbox_id: str, source: Source, carry: str) -> None:
    """Records what is uncommitted in the blob `carry`, before anything runs that could disguise it."""
    with tempfile.TemporaryFile(dir=workspaces.git.home) as file:
        async for chunk in blobs.read(store, carry):
            file.write(chunk)
        file.seek(0)
        async with open_work(workspaces.git, workspaces.mirror(source.repo), source, file) as work:
            top = work.parts[0]
            files = await carried.read(work.git, work.repository, top.head, {top.files, top.index or top.files})

    def record(tx: Tx) -> None:
        parent = rows.parent_sandbox(tx, sandbox_id)
        # Nothing is known yet of what a parent from before the record was carried.
        personal = source.carry_trusted or parent is None or parent.kind == "host" or holds(tx, parent.id) is None
        rows.record(tx, CarriedRow(sandbox_id, parent.id if parent else None, personal, asdict(files)))

    await store.write(record)


def inherit(tx: Tx, origin_id: str, fork_id: str) -> None:
    """Has a fork, which may be in another tree, hold back all that the sandbox which it came from does."""
    if (held := holds(tx, origin_id)) is None:
        rows.record(tx, CarriedRow(fork_id, None, True, None))
    elif each := [hold.carried for hold in sorted(held.each, key=lambda hold: not hold.received)]:
        paths = {path for one in each for path in one.files}
        joined = Carried(
            head=each[0].head,
            files={path: [blob for one in each for blob in one.files.get(path, ())] for path in sorted(paths)},
            blobs=sorted({blob for one in each for blob in one.blobs}),
            lfs=sorted({oid for one in each for oid in one.lfs}),
            samples=[sample for one in each for sample in one.samples],
        )
        rows.record(tx, CarriedRow(fork_id, None, bool(held.personal.each), asdict(joined), sorted(held.approved)))


def holds(tx: Tx, sandbox_id: str) -> Holds | None:
    """What the sandbox may not publish unasked. None if it is older than the record, and has yet to be read.

    Work moves between the sandboxes of a tree, by a carry or a pull, so what was carried into any of them counts.
    """
    tree, received = rows.in_tree(tx, sandbox_id), set()
    own = row = tree.get(sandbox_id)
    if own and own.files is None:
        return None
    while row and row.sandbox_id not in received:
        received.add(row.sandbox_id)
        row = tree.get(row.from_sandbox_id or "")
    found = [
        Hold(_CARRIED.validate_python(row.files), row.personal, row.sandbox_id in received)
        for row in tree.values()
        if row.files
    ]
    return Holds([hold for hold in found if hold.carried.files], frozenset(own.approved if own else ()))
