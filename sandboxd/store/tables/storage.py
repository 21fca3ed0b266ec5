"""Each project's store of git objects, what saved work builds on, and how much room logs and volumes take."""

from sqlalchemy import BigInteger, Boolean, Column, Index, Table

from sandboxd.store.tables import Id, Json, metadata, required

git_objects = Table(
    "git_objects",
    metadata,
    Column("project_id", Id, primary_key=True),
    Column("name", Id, primary_key=True),  # A pack's number, or an LFS object's hash.
    required("blob_id", Id),
    Column("tips", Json),  # Of a pack: the commits whose history it completes.
)

snapshot_bases = Table(
    "snapshot_bases",
    metadata,
    Column("blob_id", Id, primary_key=True),
    required("project_id", Id),
    required("bases", Json),
    required("complete", Boolean),
    Index("snapshot_bases_by_project", "project_id"),
)

log_sizes = Table(
    "log_sizes",
    metadata,
    Column("thread_id", Id, primary_key=True),
    required("user", Id),
    required("seq", BigInteger),  # The last event that is counted.
    required("bytes", BigInteger),
    Index("log_sizes_by_user", "user"),
)

volume_sizes = Table(
    "volume_sizes",
    metadata,
    Column("sandbox_id", Id, primary_key=True),
    required("bytes", BigInteger),
)
