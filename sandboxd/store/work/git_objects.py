"""The catalogue of each project's stored git objects, and what each saved snapshot builds on."""

from dataclasses import asdict, dataclass, field

from sqlalchemy import exists, select

from sandboxd.checkouts.snapshot import Base
from sandboxd.rules.sandboxes.sandbox import Sandbox
from sandboxd.store import sandboxes, settings
from sandboxd.store.base import Tx
from sandboxd.store.tables.sandboxes import sandboxes as sandbox_table
from sandboxd.store.tables.storage import git_objects, snapshot_bases
from sandboxd.store.work import blobs

_PINNED = "pinned"


@dataclass(frozen=True)
class Pack:
    name: str
    blob_id: str
    tips: list[str]
    """With the packs before it, it holds the whole history of these commits."""

    @property
    def number(self) -> int:
        """-1 for the pack of a shallow history, on which no other builds."""
        return int(self.name.removeprefix("pack-")) if self.tips else -1


@dataclass
class Bases:
    """What of a project's store one snapshot needs."""

    parts: list[Base] = field(default_factory=list)
    """One for each part of the snapshot."""
    checkouts: dict[str, list[Base]] = field(default_factory=dict)
    """For each commit that a restore may check out first: that commit, then its submodules'."""
    complete: bool = False
    """The store holds all that the snapshot builds on."""
    published: list[str] = field(default_factory=list)
    """Commits that the thread merged in, and that the remote was seen to have."""


@dataclass(frozen=True)
class Holdings:
    """What a project's store holds, and what its saved work needs of that."""

    packs: list[Pack]
    lfs: dict[str, str]
    needed: list[Base]


def packs(tx: Tx, project_id: str) -> list[Pack]:
    query = select(*git_objects.c["name", "blob_id", "tips"]).where(git_objects.c.project_id == project_id)
    rows = tx.execute(query.where(git_objects.c.tips.is_not(None)))
    return sorted((Pack(row.name, row.blob_id, row.tips) for row in rows), key=lambda pack: (pack.number, pack.name))


def lfs_blobs(tx: Tx, project_id: str) -> dict[str, str]:
    """The blob of each LFS object, by its hash."""
    query = select(*git_objects.c["name", "blob_id"]).where(git_objects.c.project_id == project_id)
    return {row.name: row.blob_id for row in tx.execute(query.where(git_objects.c.tips.is_(None)))}


def add(tx: Tx, project_id: str, name: str, blob_id: str, user: str | None, tips: list[str] | None) -> bool:
    """Add a blob to the project's store under `name`. If that was taken meanwhile, remove the blob and return False."""
    insert = tx.upsert(git_objects).values(project_id=project_id, name=name, blob_id=blob_id, tips=tips)
    if added := tx.execute(insert.on_conflict_do_nothing().returning(git_objects.c.name)).first() is not None:
        blobs.keep(tx, blob_id, user)
    else:
        blobs.remove(tx, blob_id)
    return added


def pin(tx: Tx, project_id: str, snapshot_id: str) -> None:
    """Keeps all of the project's objects until `record_bases` names those needed. It comes before any look at them."""
    settings.lock_installation(tx)
    earlier = tx.execute(select(snapshot_bases.c.bases).where(snapshot_bases.c.blob_id == snapshot_id)).scalar()
    bases = {**(earlier or {}), _PINNED: True}
    insert = tx.upsert(snapshot_bases).values(blob_id=snapshot_id, project_id=project_id, bases=bases, complete=False)
    tx.execute(insert.on_conflict_do_update(index_elements=["blob_id"], set_={"bases": bases}))
    if not blobs.size_of(tx, snapshot_id):  # A newer save has replaced it.
        blobs.remove(tx, snapshot_id)


def record_bases(tx: Tx, snapshot_id: str, bases: Bases) -> None:
    fields = asdict(bases)
    values = {"complete": fields.pop("complete"), "bases": fields}
    tx.execute(snapshot_bases.update().where(snapshot_bases.c.blob_id == snapshot_id).values(values))


def bases_of(tx: Tx, snapshot_id: str) -> Bases:
    row = tx.execute(snapshot_bases.select().where(snapshot_bases.c.blob_id == snapshot_id)).first()
    if row is None or "parts" not in row.bases:
        return Bases()
    checkouts = {commit: [Base(**base) for base in bases] for commit, bases in row.bases["checkouts"].items()}
    return Bases([Base(**base) for base in row.bases["parts"]], checkouts, row.complete, row.bases["published"])


def not_durable(tx: Tx) -> list[Sandbox]:
    """Sandboxes whose saved work still rests on a remote, the latest first."""
    durable = exists().where(snapshot_bases.c.blob_id == sandbox_table.c.saved, snapshot_bases.c.complete)
    saved = (sandbox_table.c.saved.is_not(None), sandbox_table.c.source.is_not(None))
    return sandboxes.where(tx, *saved, ~durable)[::-1]


def holdings(tx: Tx, project_id: str) -> Holdings | None:
    """What a project's store holds and needs. None while a save is under way, which may come to build on anything."""
    query = select(snapshot_bases.c.bases).where(snapshot_bases.c.project_id == project_id)
    saves = tx.execute(query.order_by(snapshot_bases.c.blob_id)).scalars().all()
    if any(_PINNED in save for save in saves):
        return None
    needed = [Base(**base) for save in saves for each in (save["parts"], *save["checkouts"].values()) for base in each]
    return Holdings(packs(tx, project_id), lfs_blobs(tx, project_id), needed)


def remove_some(tx: Tx, project_id: str, seen: Holdings, blob_ids: list[str]) -> bool:
    """Removes these of the project's objects, unless the store or its saves have changed since `seen`."""
    settings.lock_installation(tx)
    if unchanged := holdings(tx, project_id) == seen:
        for blob_id in blob_ids:
            tx.execute(git_objects.delete().filter_by(project_id=project_id, blob_id=blob_id))
            blobs.remove(tx, blob_id)
    return unchanged


def remove_unneeded(tx: Tx) -> set[str]:
    """Removes the objects of projects that have no saved work left. Returns the projects that have some."""
    settings.lock_installation(tx)
    needed = set(tx.execute(select(snapshot_bases.c.project_id).distinct()).scalars())
    for project_id in set(tx.execute(select(git_objects.c.project_id).distinct()).scalars()) - needed:
        own = git_objects.c.project_id == project_id
        for blob_id in tx.execute(git_objects.delete().where(own).returning(git_objects.c.blob_id)).scalars().all():
            blobs.remove(tx, blob_id)
    return needed
