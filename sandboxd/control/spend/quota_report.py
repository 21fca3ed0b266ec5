"""Each scope's quotas, use and pause, for whoever may see them."""

from sandboxd.config.limits import LimitsConfig
from sandboxd.control.spend import quotas, storage
from sandboxd.control.views import View
from sandboxd.rules import access
from sandboxd.rules.access import Principal
from sandboxd.rules.ids import timestamp
from sandboxd.rules.users import ADMIN, EVERYONE, scopes
from sandboxd.store import projects
from sandboxd.store.accounts import users
from sandboxd.store.base import Tx
from sandboxd.store.sandboxes import count_awake


class QuotaView(View):
    scope: str
    """`user`, `project` or `all`. The last has a pause and nothing else."""
    name: str | None
    sandboxes: int | None
    awake: int | None
    monthly_usd: float | None
    spent_usd: float | None
    """Through the gateway, in this calendar month (UTC)."""
    storage_bytes: int | None
    stored_bytes: int | None
    """A user's volumes, logs, uploads and saved work."""
    paused_at: str | None
    paused_by: str | None


def listing(tx: Tx, limits: LimitsConfig, who: Principal) -> list[QuotaView]:
    """List the quotas that the caller may see. A member gets their own and their projects'."""
    return _views(tx, limits, _visible_scopes(tx, who))


def of_scope(tx: Tx, limits: LimitsConfig, who: Principal, scope: str) -> QuotaView:
    access.require_operator(who, "read any scope's quotas")
    return _views(tx, limits, [scope])[0]


def _visible_scopes(tx: Tx, who: Principal) -> list[str]:
    access.require_person(who, "read quotas")
    names = [ADMIN, *users.names(tx)] if who.sees_everyone else [who.user]
    ids = [project.id for project in projects.every(tx)] if who.sees_everyone else who.projects
    return [EVERYONE, *(scopes(name, None)[0] for name in sorted(names)), *(scopes(None, id)[0] for id in sorted(ids))]


def _views(tx: Tx, limits: LimitsConfig, wanted: list[str]) -> list[QuotaView]:
    views = []
    for account in quotas.accounts(tx, limits, wanted):
        kind, name = quotas.named(tx, account.scope)
        view = QuotaView(
            scope=kind,
            name=name or None,
            sandboxes=account.sandboxes,
            awake=None if kind == EVERYONE else count_awake(tx, account.scope),
            monthly_usd=account.monthly_usd,
            spent_usd=None if kind == EVERYONE else account.spent,
            storage_bytes=storage.quota_of(limits, account) if kind == "user" else None,
            stored_bytes=account.stored_bytes or 0 if kind == "user" else None,
            paused_at=timestamp(account.paused_at) if account.paused_at else None,
            paused_by=account.paused_by,
        )
        views.append(view)
    return views
