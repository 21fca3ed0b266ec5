"""The capacity planner: which sandboxes start, which sleep to make room, and which spares are kept."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Protocol

from sandboxd.rules.sandboxes.sandbox import AWAKE, Sandbox
from sandboxd.rules.sandboxes.sandbox_states import is_disposable, takes_turns
from sandboxd.rules.trees.thread import Thread
from sandboxd.rules.users import EVERYONE, scopes

SETTLED_SECONDS = 2.0
"""A sandbox that was used this recently is not asked to make room."""


@dataclass(frozen=True)
class Limit:
    """The most sandboxes that may be awake in one scope."""

    most: int
    name: str
    """As a message names it: `sandbox.max`, or `the quota of user ada`."""

    @property
    def reached(self) -> str:
        return f"all {self.most} sandboxes are in use ({self.name})"


class Fleet(Protocol):
    """What the planner asks about the installation. It asks only about the scopes in which someone waits."""

    def waiting(self) -> list[Sandbox]:
        """The sandboxes in line, oldest first."""

    def depth(self, sandbox_id: str) -> int:
        """The depth in its tree of the deepest thread that waits for a sandbox in line."""

    def limit(self, scope: str) -> Limit | None: ...

    def count_awake(self, scope: str) -> int: ...

    def awake(self, scope: str) -> list[Sandbox]: ...

    def idle_seconds(self, sandbox_id: str) -> float | None:
        """How long ago it was last seen in use. None if another replica keeps it, and so must ask it to sleep."""


@dataclass
class Plan:
    start: list[str] = field(default_factory=list)
    blocked: dict[str, str] = field(default_factory=dict)
    """The full scope of each sandbox that must wait."""
    sleep: list[str] = field(default_factory=list)
    """Sandboxes that are asked to make room. A busy one declines."""
    discard: list[str] = field(default_factory=list)
    """Spares that give their room to a user."""


def scopes_of(sandbox: Sandbox) -> list[str]:
    """The scopes in which it takes room while it is awake, narrowest first. A spare is in no quota."""
    if sandbox.kind == "host":
        return []
    return [*(scopes(sandbox.user, sandbox.project_id) if sandbox.user else ()), EVERYONE]


def _must_fit_in(sandbox: Sandbox) -> list[str]:
    """The scopes that must have room before the sandbox starts.

    One that wakes only to be saved runs nothing, so no quota holds it back. One with nothing to save never runs.
    """
    if is_disposable(sandbox):
        return []
    return scopes_of(sandbox)[-1:] if sandbox.removal else scopes_of(sandbox)


def plan(fleet: Fleet) -> Plan:
    """Start what there is room for, and make room for the rest.

    The user with the fewest awake goes first, and spares go last. Of one user's sandboxes the deepest in a tree goes
    first, since its ancestors may hold their own room until it has ended.
    """
    result = Plan()
    started: Counter[str] = Counter()
    short: Counter[str] = Counter()
    lines: dict[str | None, list[Sandbox]] = defaultdict(list)
    for sandbox in fleet.waiting():
        lines[sandbox.user].append(sandbox)
    waiting_since = {user: line[0].changed_at for user, line in lines.items()}
    for line in lines.values():
        line.sort(key=lambda sandbox: -fleet.depth(sandbox.id))
        line.reverse()

    def taken(scope: str) -> int:
        return fleet.count_awake(scope) + started[scope]

    def is_full(scope: str) -> bool:
        limit = fleet.limit(scope)
        return limit is not None and taken(scope) >= limit.most

    def place(user: str | None) -> tuple[bool, int, float]:
        return user is None, taken(scopes(user, None)[0]) if user and len(lines) > 1 else 0, waiting_since[user]

    while lines:
        user = min(lines, key=place)
        sandbox = lines[user].pop()
        if not lines[user]:
            del lines[user]
        if full := next(filter(is_full, _must_fit_in(sandbox)), None):
            result.blocked[sandbox.id] = full
            short[full] += user is not None
        else:
            result.start.append(sandbox.id)
            started.update(scopes_of(sandbox))
    for scope, wanted in (+short).items():
        _make_room(fleet, result, fleet.awake(scope), wanted)
    return result


def _make_room(fleet: Fleet, result: Plan, holders: list[Sandbox], wanted: int) -> None:
    """Free `wanted` places in a scope: discard spares first, then ask the longest idle sandboxes to sleep."""
    staying = [sandbox for sandbox in holders if not _is_leaving(sandbox) and sandbox.id not in result.sleep]
    wanted -= len(holders) - len(staying)
    spares = [sandbox.id for sandbox in staying if sandbox.user is None][: max(0, wanted)]
    result.discard += spares
    idle = {s.id: fleet.idle_seconds(s.id) or 0 for s in staying if s.user and takes_turns(s)}
    longest = sorted((id for id in idle if idle[id] >= SETTLED_SECONDS), key=lambda id: -idle[id])
    result.sleep += longest[: max(0, wanted - len(spares))]


def _is_leaving(sandbox: Sandbox) -> bool:
    return sandbox.state == "sleeping" or is_disposable(sandbox)


def is_due_to_sleep(sandbox: Sandbox, idle_seconds: float, sleep_after: float, *, urgent: bool) -> bool:
    """Whether a sandbox that nothing keeps awake should sleep now.

    It is `urgent` when others wait for its room, or its runner is from before an upgrade. A spare never sleeps, and a
    person's machine only then.
    """
    return sandbox.user is not None and (urgent or (sandbox.kind == "cloud" and idle_seconds >= sleep_after))


def keeps_awake(threads: Iterable[Thread]) -> bool:
    """Whether these threads keep their ready sandbox awake.

    Only a running turn does. One that is queued there waits for an answer or for its tree, and wakes the sandbox when
    it can go on.
    """
    return any(thread.status == "running" for thread in threads)


def may_claim_spare(fleet: Fleet, user: str, project_id: str | None) -> bool:
    """Whether a user may take a spare at once: her quotas have room for it, after all who are in line before her."""
    limits = {scope: limit for scope in scopes(user, project_id) if (limit := fleet.limit(scope))}
    ahead = Counter(scope for sandbox in (fleet.waiting() if limits else ()) for scope in scopes_of(sandbox))
    return all(fleet.count_awake(scope) + ahead[scope] < limit.most for scope, limit in limits.items())


def limit_held_by(fleet: Fleet, ancestors: Collection[Sandbox], user: str, project_id: str | None) -> Limit | None:
    """The limit that a new thread's own ancestors fill, if any: its sandbox could start only after they have ended."""
    held = Counter(scope for s in ancestors if s.state in ("pending", *AWAKE) for scope in scopes_of(s))
    limits = ((scope, fleet.limit(scope)) for scope in (*scopes(user, project_id), EVERYONE) if held[scope])
    return next((limit for scope, limit in limits if limit and held[scope] >= limit.most), None)


@dataclass(frozen=True)
class SparePlan:
    discard: list[str]
    add: str | None
    """The key of the one spare to start now."""


def plan_spares(fleet: Fleet, spares: list[Sandbox], wanted: Mapping[str, int], failing: Collection[str]) -> SparePlan:
    """Discard the spares that no request would claim, and add one that is missing if nobody needs its room.

    `wanted` is how many to keep of each key. A sandbox that waits behind its own quota does not stop a refill.
    """
    kept = Counter(spare.spare_key for spare in spares if not spare.removal)
    outdated = [spare.id for spare in spares if spare.spare_key not in wanted and not spare.removal]
    line, limit = plan(fleet), fleet.limit(EVERYONE)
    if line.start or (limit and fleet.count_awake(EVERYONE) >= limit.most):
        return SparePlan(outdated, None)
    return SparePlan(outdated, next((key for key in wanted if kept[key] < wanted[key] and key not in failing), None))
