"""The `[limits]` section."""

from pydantic import ByteSize, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from sandboxd.config.base import Section


class LimitsConfig(Section):
    depth: NonNegativeInt = 3
    """Deepest thread of a tree; a root is at depth 0."""
    running: PositiveInt = 16
    """Threads of a tree that run at once; more wait in line."""
    threads: PositiveInt = 100
    """Threads of a tree that are not archived, the root included."""
    budget_usd: PositiveFloat = 50
    """What a tree may spend since a person last spoke to it."""
    turns: PositiveInt = 200
    """Turns that a tree may take since a person last spoke to it."""
    message: ByteSize = ByteSize(2 * 2**20)
    """Largest prompt or message, and most that may wait for one agent."""
    attachments: ByteSize = ByteSize(10 * 2**20)
    """Most that the files of one message may take together. As base64, they must also fit in `request`."""
    waiting_messages: PositiveInt = 1000
    """Messages that may wait for one thread."""
    foreground_seconds: PositiveFloat = 30
    """How long an agent's command may have run before a waiting message moves it to the background."""
    request: ByteSize = ByteSize(16 * 2**20)
    """Largest JSON request."""
    upload: ByteSize = ByteSize(8 * 2**30)
    """Largest copy into a sandbox, and largest carried or saved work."""
    checkpoint: ByteSize = ByteSize(2**30)
    """Most that a workspace's uncommitted files may hold, and that one checkpoint may add. Past it, none is taken."""
    log: ByteSize = ByteSize(256 * 2**20)
    """Output kept for one thread; the cut is marked in its log."""
    requests_per_second: PositiveFloat = 1000
    """Steady request rate of one token, on each replica."""
    request_burst: PositiveInt = 5000
    """Requests that one token may make at once."""
    streams: PositiveInt = 1000
    """Open streams, waits, commands and WebSockets of one token, on each replica."""
    user_sandboxes: PositiveInt | None = None
    """Sandboxes that a user may have awake, unless `sandboxd quota set` says otherwise; more wait in line."""
    user_monthly_usd: NonNegativeFloat | None = None
    """What a user may spend in a calendar month (UTC), unless `sandboxd quota set` says otherwise."""
    user_storage: ByteSize = ByteSize(100 * 2**30)
    """What a user may keep in volumes, logs, uploads and saved work, unless `sandboxd quota set` says otherwise."""
    project_sandboxes: PositiveInt | None = None
    """Sandboxes that a project may have awake."""
    project_monthly_usd: NonNegativeFloat | None = None
    """What a project may spend in a calendar month."""
    retention_days: PositiveFloat | None = None
    """If set, archived trees are removed, with their logs and saved work, after this many days."""
