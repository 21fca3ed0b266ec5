"""Authentication: turns a bearer token into a principal."""

import hashlib

from sandboxd.control.auth import thread_tokens
from sandboxd.control.auth.signing import Signer, same
from sandboxd.errors import Unauthorized
from sandboxd.rules import access
from sandboxd.rules.access import ADMIN, Principal
from sandboxd.rules.trees.thread import Thread
from sandboxd.store import projects
from sandboxd.store.accounts import users
from sandboxd.store.base import Store, Tx

USER_PREFIX = "sbx_user_"


def digest(token: str) -> str:
    """Hash a token for storage. A token is 192 random bits, so a fast hash is enough."""
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


class Authenticator:
    """Tells whose a token is. Nothing else holds the administrator's token."""

    def __init__(self, store: Store, signer: Signer, admin_token: str) -> None:
        self._store, self._signer, self._admin_token = store, signer, admin_token

    async def authenticate(self, token: str, from_sandbox: str | None = None) -> Principal:
        """Return whose token this is, or raise `Unauthorized`.

        `from_sandbox` is the sandbox over whose link the token came, if any.
        """
        who = None
        if same(token, self._admin_token):
            who = Principal(ADMIN, "admin")
        elif token.startswith(USER_PREFIX):
            who = await self._store.read(users.holder, digest(token))
        elif thread_tokens.named_by(self._signer, token):
            who = await self._store.read(
                lambda tx: agent(tx, thread_tokens.holder(tx, self._signer, token, from_sandbox))
            )
        if who is None:
            fix = "set SANDBOXD_TOKEN, or run `sandboxd login`"
            raise Unauthorized("bad_token", f"the token is not valid here, or has expired or been revoked; {fix}")
        return who


def agent(tx: Tx, thread: Thread | None) -> Principal | None:
    """The principal of a thread, or None if it is archived or its user may no longer work."""
    owner = users.principal(tx, thread.user) if thread and thread.status != "archived" else None
    if not (thread and owner and access.may_work(owner, thread.project_id)):
        return None
    others = access.delegable_projects(thread, projects.find(tx, thread.project_id), owner)
    return Principal(thread.user, "member", thread, others)


def may_work(tx: Tx, user: str, project_id: str | None) -> bool:
    """Whether threads and sandboxes may still run in this user's name."""
    owner = users.principal(tx, user)
    return owner is not None and access.may_work(owner, project_id)
