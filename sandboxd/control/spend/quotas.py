"""What a user and a project may use: whether they are paused, their sandboxes, and their spend."""

from collections.abc import Collection, Iterable

from sandboxd.config.limits import LimitsConfig
from sandboxd.control.auth import identity
from sandboxd.errors import Forbidden
from sandboxd.rules.reservations import Allowance
from sandboxd.rules.users import EVERYONE, scopes
from sandboxd.store import projects
from sandboxd.store.accounts import quotas
from sandboxd.store.accounts.quotas import Account
from sandboxd.store.base import Tx


def accounts(tx: Tx, limits: LimitsConfig, wanted: Collection[str]) -> list[Account]:
    """Read these scopes' accounts, with the configuration's defaults where one has no quota of its own."""
    found = quotas.of(tx, wanted)
    for account in found:
        kind = account.scope.partition(":")[0]
        for quota in ("sandboxes", "monthly_usd"):
            if kind != EVERYONE and getattr(account, quota) is None:
                setattr(account, quota, getattr(limits, f"{kind}_{quota}"))
    return found


def named(tx: Tx, scope: str) -> tuple[str, str]:
    """The scope's kind, and the name that people know it by."""
    kind, _, name = scope.partition(":")
    project = projects.find(tx, name) if kind == "project" else None
    return kind, project.name if project else name


def admit(tx: Tx, limits: LimitsConfig, user: str, project_id: str | None, *, spends: bool) -> list[Account]:
    """Refuse new work if its user may not work, is paused, or with `spends` is over a monthly quota.

    Work is a thread, a sandbox or a model call. Returns the accounts that it counts against.
    """
    require_may_work(tx, user, project_id)
    found = accounts(tx, limits, [EVERYONE, *scopes(user, project_id)])
    for account in found:
        if account.paused_at is not None:
            kind, name = named(tx, account.scope)
            what, flag = (f"{kind} {name}", f"--{kind} {name}") if name else ("all work", "--all")
            raise Forbidden("paused", f"{account.paused_by} has paused {what}; an operator can: sandboxd resume {flag}")
    if spends and (refusal := spent(tx, found)):
        raise refusal
    return found


def spent(tx: Tx, found: Iterable[Account]) -> Forbidden | None:
    """The refusal for the first of these accounts that has reached its monthly quota."""
    for account in found:
        if account.monthly_usd is not None and account.spent >= account.monthly_usd:
            kind, name = named(tx, account.scope)
            return Forbidden(
                "budget",
                f"{kind} {name} has spent ${account.spent:.2f} of ${account.monthly_usd:.2f} this month; "
                f"an administrator can: sandboxd quota set --{kind} {name} --monthly-usd USD",
            )
    return None


def lock_allowances(tx: Tx, limits: LimitsConfig, user: str, project_id: str | None) -> list[Allowance]:
    """The monthly quotas over a model call. Until the transaction ends, no other reserves or charges against them."""
    capped = [a.scope for a in admit(tx, limits, user, project_id, spends=False) if a.monthly_usd is not None]
    if not capped:
        return []
    quotas.charge(tx, capped, 0)  # It locks their rows, and makes those that only a default covers.
    return [
        Allowance(a.scope, a.spent, most, f"the ${most:.2f} monthly quota of {' '.join(named(tx, a.scope))}")
        for a in accounts(tx, limits, capped)
        if (most := a.monthly_usd) is not None
    ]


def require_may_work(tx: Tx, user: str, project_id: str | None) -> None:
    if not identity.may_work(tx, user, project_id):
        raise Forbidden("no_access", f"user {user} is disabled, or may not work in this project")
