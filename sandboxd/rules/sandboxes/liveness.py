"""When one replica may take another for dead. All times are by the database's clock."""

from collections.abc import Iterable
from dataclasses import dataclass

BEAT_SECONDS = 2.0
LEASE_SECONDS = 10.0
_GAP_SECONDS = 2.5 * BEAT_SECONDS


@dataclass(frozen=True)
class Contact:
    """A replica's unbroken run of heartbeats."""

    since: float
    last: float


def beat(contact: Contact | None, now: float) -> Contact:
    """The run after one more heartbeat. A gap starts a new run."""
    return Contact(contact.since if contact and now - contact.last <= _GAP_SECONDS else now, now)


def judges_others(own: Contact | None, now: float) -> bool:
    """Whether a replica may take silent ones for dead.

    It must have been in touch with the database for a whole lease: until then, their silence may be the database's.
    """
    return own is not None and now - own.last <= _GAP_SECONDS and own.last - own.since >= LEASE_SECONDS


def alive(last_beats: Iterable[tuple[str, float]], own: Contact | None, now: float) -> set[str]:
    """Which of the replicas that have not signed off count as alive."""
    judging = judges_others(own, now)
    return {replica for replica, last in last_beats if not judging or now - last < LEASE_SECONDS}


def any_beating(last_beats: Iterable[tuple[str, float]], now: float) -> bool:
    return any(now - last < LEASE_SECONDS for _, last in last_beats)
