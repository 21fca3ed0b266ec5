"""Who may borrow a sandbox's link from the replica that keeps it. The lender decides for itself, as the API would."""

import hashlib
import time
from contextvars import ContextVar
from dataclasses import dataclass

from pydantic import BaseModel

from sandboxd.control.auth import identity
from sandboxd.control.auth.signing import Signer, same
from sandboxd.errors import Forbidden, Unauthorized
from sandboxd.rules import access
from sandboxd.rules.access import ADMIN, Principal
from sandboxd.rules.sandboxes.sandbox import Sandbox
from sandboxd.store import sandboxes, threads
from sandboxd.store.accounts import users
from sandboxd.store.base import Tx

CLAIM_HEADER = "x-sandboxd-borrower"
_CLAIM_SECONDS = 120  # It leaves room for replicas' clocks to differ.


@dataclass(frozen=True)
class Borrower:
    who: Principal
    direct: bool = False
    """The caller chooses the command, file or port. Otherwise the server does, to read the workspace."""


BORROWER: ContextVar[Borrower | None] = ContextVar("borrower", default=None)
"""Set for each request, so that whatever it does in a sandbox is done in its caller's name."""


class _Claim(BaseModel):
    user: str | None = None
    thread_id: str | None = None
    token_id: str | None = None
    direct: bool = False
    expires_at: float


@dataclass(frozen=True)
class Loan:
    """What a borrower may ask of the runner."""

    calls: tuple[str, ...]
    streams: tuple[str, ...]


def _credential(signer: Signer, sandbox_id: str, claim: str) -> str:
    return signer.sign("replica", f"{sandbox_id}.{hashlib.sha256(claim.encode(errors='replace')).hexdigest()}")


def headers(signer: Signer, sandbox_id: str) -> dict[str, str]:
    """The signed headers of a request to borrow this sandbox's link for the present caller."""
    claim = _Claim(expires_at=time.time() + _CLAIM_SECONDS)
    if borrower := BORROWER.get():
        who = borrower.who
        claim.user, claim.token_id, claim.direct = who.user, who.token_id, borrower.direct
        claim.thread_id = who.thread.id if who.thread else None
    text = claim.model_dump_json()
    return {"Authorization": f"Bearer {_credential(signer, sandbox_id, text)}", CLAIM_HEADER: text}


def authenticate(tx: Tx, signer: Signer, sandbox_id: str, token: str, text: str) -> Borrower:
    """The caller for whom a replica asks, with the rights that they have now."""
    if not same(token, _credential(signer, sandbox_id, text)):
        raise Unauthorized("bad_token", "only a replica can borrow a link")
    claim = _Claim.model_validate_json(text)
    if claim.expires_at < time.time():
        raise Unauthorized("bad_token", "this request to borrow a link has expired; check the replicas' clocks")
    if claim.thread_id:
        who = identity.agent(tx, threads.find(tx, claim.thread_id))
    elif claim.token_id:
        who = users.holder_by_id(tx, claim.token_id)
    else:  # The server's own token, or its own work.
        who = users.principal(tx, ADMIN) if claim.user in (ADMIN, None) else None
    if who is None:
        raise Unauthorized("bad_token", "the caller's token has ended")
    return Borrower(who, claim.direct)


def authorize(tx: Tx, borrower: Borrower, sandbox_id: str) -> Loan:
    sandbox, who = sandboxes.get(tx, sandbox_id), borrower.who
    if borrower.direct:
        access.check_sandbox(who, "use", sandbox)
        return Loan(("exec",), () if sandbox.kind == "host" else ("process", "connect"))
    if not _reads_workspace(tx, who, sandbox):
        raise Forbidden("forbidden", f"{who.name} may not read the files of sandbox {sandbox.id}")
    return Loan(("exec", "checkpoint", "rewind"), ("process",))


def _reads_workspace(tx: Tx, who: Principal, sandbox: Sandbox) -> bool:
    if sandbox.kind == "host":
        return who.user == sandbox.user
    return access.reads_sandbox_words(who, sandbox) or any(
        who.user == thread.user for thread in threads.live_in(tx, sandbox.id)
    )
