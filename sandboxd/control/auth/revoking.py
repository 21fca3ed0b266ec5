"""Revokes tokens, together with every other credential that their holders may have got with them."""

from contextlib import AbstractContextManager

from sandboxd.control.sandboxes import machines
from sandboxd.control.trees import Trees
from sandboxd.store.accounts import sessions, users
from sandboxd.store.base import Store, Tx
from sandboxd.store.hub import Watch


def revoke(tx: Tx, trees: Trees, *, token_id: str | None = None, user: str | None = None) -> list[str]:
    """Revoke one token, or all of a user's. Returns the ids of those and of the tokens that descend from them.

    Console sessions stand for their token, so they need nothing here.
    """
    ended = users.revoke(tx, token_id=token_id, user=user)
    users.renew_thread_tokens(tx, {*ended.values(), *filter(None, [user])})
    machines.disconnect(tx, trees, set(ended))
    return list(ended)


async def renew_thread_tokens(store: Store, user: str) -> None:
    """Make the present tokens of a user's threads worthless outside their sandboxes."""
    await store.write(users.renew_thread_tokens, [user])


def watch(store: Store) -> AbstractContextManager[Watch]:
    """Wakes at each change that may have ended a token or a session, or taken a right away."""
    return store.hub.watch(users.CHANGED, sessions.ENDED)
