"""Makes and checks the tokens with which threads call the API and the gateway.

Over the link of the thread's own sandbox, every token that the thread was ever given works, so that nothing disturbs
its processes. From anywhere else only the current one does. That changes when one of the user's tokens is revoked, as
its holder may have copied the thread's, and when the sandbox is saved, as the saved files may hold it.
"""

import hashlib

from sandboxd.control.auth.signing import Signer, same
from sandboxd.rules.trees.thread import Thread
from sandboxd.store import sandboxes, threads
from sandboxd.store.accounts import users
from sandboxd.store.base import Tx

_STAMP = 8  # hex digits, after the signature's 40


def stamp(tx: Tx, thread: Thread) -> str:
    """What tells the thread's current token from its earlier ones. It is no secret."""
    sandbox = sandboxes.find(tx, thread.sandbox_id or "")
    facts = f"{users.token_generation(tx, thread.user)} {sandbox and sandbox.spool}"
    return hashlib.sha256(facts.encode()).hexdigest()[:_STAMP]


def mint(signer: Signer, thread_id: str, stamp: str) -> str:
    return f"sbx_thread_{thread_id}_{signer.mac('thread', f'{thread_id} {stamp}')}{stamp}"


def named_by(signer: Signer, token: str) -> str | None:
    """The id of the thread whose token this is or was. It needs no query."""
    thread_id = token.removeprefix("sbx_thread_").rpartition("_")[0]
    if same(token, mint(signer, thread_id, token[-_STAMP:])):
        return thread_id
    return signer.exposed.subject("thread", token) if signer.exposed else None


def holder(tx: Tx, signer: Signer, token: str, from_sandbox: str | None) -> Thread | None:
    """The thread that this token acts as, when it comes over that sandbox's link or from outside."""
    thread = threads.find(tx, named_by(signer, token) or "")
    if thread is None or (from_sandbox and thread.sandbox_id == from_sandbox):
        return thread
    sandbox = sandboxes.find(tx, thread.sandbox_id or "")
    on_its_volume = sandbox and sandbox.prepared and not sandbox.released
    return thread if on_its_volume and same(token, mint(signer, thread.id, stamp(tx, thread))) else None
