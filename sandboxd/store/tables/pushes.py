"""The commits that sandboxd has pushed. They are an agent's, whichever branch holds them later."""

from sqlalchemy import Boolean, Column, Index, Table

from sandboxd.store.tables import Id, metadata, required

pushed_commits = Table(
    "pushed_commits",
    metadata,
    Column("sha", Id, primary_key=True),
    Column("branch", Id, primary_key=True),
    required("restricted", Boolean),  # Its sandbox was.
    Index("pushed_commits_by_branch", "branch"),
)
