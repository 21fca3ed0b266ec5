"""The control plane's side of the gateway: who may call out, and what each call cost."""

from dataclasses import asdict
from functools import partial

from sandboxd.control.auth import thread_tokens
from sandboxd.control.auth.signing import Signer
from sandboxd.control.links.lender import LinkLender
from sandboxd.control.projects import submodules
from sandboxd.control.spend import charging, mcp_policy, quotas, reserving
from sandboxd.control.spend.ledger import Ledger
from sandboxd.control.work import push_policy
from sandboxd.control.work.trust import StoredPushLog
from sandboxd.control.work.work_storage import WorkStorage
from sandboxd.errors import Forbidden, Unauthorized
from sandboxd.gateway.base import Caller, EgressGrant, McpCaller, ModelCall
from sandboxd.rules.event_types import EgressRefused, McpCalled
from sandboxd.rules.ids import new_id
from sandboxd.rules.sandboxes.sandbox import Project, Sandbox
from sandboxd.rules.trees.thread import Thread
from sandboxd.store import projects, sandboxes, threads
from sandboxd.store.accounts import spend
from sandboxd.store.base import Tx
from sandboxd.workspaces import GitGrant


class StoredGatewayPolicy:
    def __init__(self, signer: Signer, ledger: Ledger, saves: WorkStorage, lender: LinkLender) -> None:
        self._signer, self._ledger, self._saves, self._lender = signer, ledger, saves, lender
        self._waiting = reserving.WaitingCalls(ledger)

    def _thread(self, tx: Tx, sandbox_id: str, token: str) -> Thread | None:
        """The thread that this token names, if it is in this sandbox. The token is good nowhere else."""
        thread = threads.find(tx, thread_tokens.named_by(self._signer, token) or "")
        return thread if thread and thread.sandbox_id == sandbox_id else None

    def _admitted(self, tx: Tx, sandbox_id: str, token: str) -> Thread:
        thread = self._thread(tx, sandbox_id, token)
        if thread is None:
            raise Unauthorized("bad_token", "this is not the token of a thread in this sandbox")
        reserving.require_running(thread)
        quotas.admit(tx, self._ledger.limits, thread.user, thread.project_id, spends=False)
        return thread

    async def admit(self, sandbox_id: str, token: str) -> Caller:
        def look(tx: Tx) -> Caller:
            thread = self._admitted(tx, sandbox_id, token)
            project = projects.find(tx, thread.project_id)
            return Caller(
                thread.id,
                thread.turn,
                thread.attempt,
                new_id("mc"),
                lineage=(thread.id, *threads.ancestors(tx, thread)),
                provider=thread.provider,
                project=project.name if project else None,
                web_tools=bool(project and project.web_tools),
            )

        return await self._ledger.store.read(look)

    async def reserve(self, caller: Caller, usd: float, so_far: ModelCall) -> None:
        await self._waiting.reserve(caller, usd, so_far)

    async def release(self, caller: Caller) -> None:
        await self._waiting.release(caller)

    async def note(self, caller: Caller, usd: float, so_far: ModelCall) -> bool:
        return await self._ledger.store.write(spend.note, caller.call_id, usd, asdict(so_far))

    async def record(self, caller: Caller, call: ModelCall) -> None:
        await self._ledger.store.write(charging.record, self._ledger, caller, call)

    async def admit_mcp(self, sandbox_id: str, token: str, server: str) -> McpCaller:
        store = self._ledger.store
        return await store.read(lambda tx: mcp_policy.caller(tx, self._admitted(tx, sandbox_id, token), server))

    async def record_mcp(self, caller: McpCaller, call: McpCalled) -> None:
        await self._ledger.store.write_unsynced(mcp_policy.record, self._ledger.trees, caller, call)

    def _place(self, tx: Tx, sandbox_id: str) -> tuple[Sandbox, Project | None]:
        sandbox = sandboxes.get(tx, sandbox_id)
        if sandbox.user and not sandbox.removal:  # Saving its work may need the repository.
            quotas.require_may_work(tx, sandbox.user, sandbox.project_id)
        return sandbox, projects.find(tx, sandbox.project_id)

    async def egress(self, sandbox_id: str, user: str, token: str) -> EgressGrant:
        def grant(tx: Tx) -> EgressGrant:
            sandbox, project = self._place(tx, sandbox_id)
            name, allow = (project.name, project.egress) if project else (None, [])
            if sandbox.state == "starting" and user == "setup":  # A refusal goes to the log of a thread that waits.
                waiting = threads.active_in(tx, sandbox_id)
                return EgressGrant(allow, waiting[0].id if waiting else None, name)
            thread = self._thread(tx, sandbox_id, token)
            if thread:
                reserving.require_running(thread)
                quotas.admit(tx, self._ledger.limits, thread.user, thread.project_id, spends=False)
            return EgressGrant(allow, thread.id if thread else None, name)

        return await self._ledger.store.read(grant)

    async def refused(self, grant: EgressGrant, host: str, port: int, message: str) -> None:
        def log(tx: Tx, thread_id: str) -> None:
            with self._ledger.trees.locked(tx, threads.get(tx, thread_id).root_id, [thread_id]) as tree:
                thread = tree.threads[thread_id]
                event = EgressRefused(type="egress.refused", host=host, port=port, message=message)
                tree.log_reported(thread, event, tree.now, thread.turn, len(message))

        if grant.thread_id:
            await self._ledger.store.write(log, grant.thread_id)

    async def git(self, sandbox_id: str) -> GitGrant:
        sandbox, project = await self._ledger.store.read(self._place, sandbox_id)
        if project is None:
            raise Forbidden("no_project", "this sandbox has no project, so it reaches no repository")
        if sandbox.restricted:
            return GitGrant(project.repo, restricted=True)
        project = await submodules.adopt(self._ledger.store, self._saves.workspaces, project)
        holds = partial(push_policy.holds_of, self._saves, self._lender, sandbox)
        branch, log = sandbox.branch if project.push else None, StoredPushLog(self._ledger.store)
        return GitGrant(project.repo, tuple(project.submodules), branch, holds, log)
