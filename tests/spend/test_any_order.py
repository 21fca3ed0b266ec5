"""Calls, charges, cuts and restarts in any order, through the server's own transactions on a database in memory."""

from collections import Counter
from dataclasses import dataclass

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from sqlalchemy import create_engine

from sandboxd.config import Config
from sandboxd.control.spend import charging, reserving
from sandboxd.errors import Problem
from sandboxd.gateway.base import Caller
from sandboxd.rules.reservations import Allowance
from sandboxd.rules.trees import spawning, stopping
from sandboxd.rules.trees.thread import Thread
from sandboxd.store import threads
from sandboxd.store.accounts import quotas, spend
from sandboxd.store.base import Tx
from sandboxd.store.tables import all_tables
from tests.spend.ledgers import costing, ledger_of

ENGINE = create_engine("sqlite://")
all_tables().create_all(ENGINE)
USER, PROJECT = "user:admin", "project:shop"
LINEAGES = {"a": ("a",), "a1": ("a1", "a"), "a11": ("a11", "a1", "a"), "a2": ("a2", "a"), "b": ("b",), "c": ("c",)}
HOLDERS = {name: {*lineage, USER, *[PROJECT] * (name != "c")} for name, lineage in LINEAGES.items()}
# Whole dollars, so that sums are exact and often meet a limit.
LIMITS, DOLLARS, PICK = st.integers(1, 40), st.integers(0, 12), st.integers(0, 1000)


@dataclass
class Sent:
    caller: Caller
    replica: str
    reserved: int
    noted: int
    charged: int | None = None
    known: int | None = None
    """Its first charge. More follows only for a replica that was taken for dead and was not."""
    ended: bool = False
    entries: int = 0


class Spending(RuleBasedStateMachine):
    @initialize(default=LIMITS, own=LIMITS, user=LIMITS, project=LIMITS)
    def begin(self, default, own, user, project):
        self.allowed = {"a": default, "b": default, "c": default, "a1": own, USER: 2 * user, PROJECT: 2 * project}
        config = Config.model_validate({"limits": {"budget_usd": default, "user_monthly_usd": 2 * user}})
        self.ledgers = [ledger_of(config, f"replica-{number}") for number in range(2)]
        self.tx = Tx(ENGINE.connect(), {})
        self.sent, self.dead = [], []
        quotas.put(self.tx, PROJECT, monthly_usd=2 * project)
        for name, lineage in LINEAGES.items():
            thread = Thread(name, name, "admin", "pi", "0" * 32, 0, budget_usd=own if name == "a1" else None)
            thread.project_id = "shop" if PROJECT in HOLDERS[name] else None
            with self.ledgers[0].trees.locked(self.tx, lineage[-1]) as tree:
                spawning.join(tree, thread, tree.threads[lineage[1]] if lineage[1:] else None)

    def teardown(self):
        if hasattr(self, "tx"):
            self.tx.connection.close()  # which rolls it all back

    def under(self, holder):
        return [call for call in self.sent if holder in HOLDERS[call.caller.thread_id]]

    def spent(self, holder):
        return sum(call.charged or 0 for call in self.under(holder))

    @rule(name=st.sampled_from(list(LINEAGES)), replica=st.integers(0, 1), usd=DOLLARS, times=st.integers(1, 4))
    def call(self, name, replica, usd, times):
        for _ in range(times):
            ledger, caller = self.ledgers[replica], Caller(name, 0, 0, f"call-{len(self.sent)}", LINEAGES[name])
            limited = HOLDERS[name] & self.allowed.keys()
            has_money = all(self.spent(holder) < self.allowed[holder] for holder in limited)
            alone = all(call.charged is not None for holder in limited for call in self.under(holder))
            halted = threads.get(self.tx, name).halted
            try:
                outcome = reserving.try_reserve(self.tx, ledger, caller, usd, costing(usd // 4))
            except Problem as problem:
                outcome = problem
            assert isinstance(outcome, Problem) == (halted or not has_money)
            assert not (alone and isinstance(outcome, Allowance))
            if outcome is None:
                self.sent.append(Sent(caller, ledger.replica.id, usd, usd // 4))
            else:
                reserving.release(self.tx, ledger.trees, caller)

    @precondition(lambda self: self.sent)
    @rule(pick=PICK, usd=DOLLARS)
    def note(self, pick, usd):
        """Also after the call's end, as a note that was on its way."""
        call = self.sent[pick % len(self.sent)]
        usd = min(usd, call.reserved)
        assert spend.note(self.tx, call.caller.call_id, call.reserved, vars(costing(usd))) == (call.charged is None)
        call.noted = usd

    @precondition(lambda self: self.sent)
    @rule(pick=PICK, cut_at=st.none() | DOLLARS)
    def end(self, pick, cut_at):
        """Also a second time, as a retry does, or a replica that was taken for dead."""
        call = self.sent[pick % len(self.sent)]
        usd = call.reserved if cut_at is None else min(cut_at, call.reserved)
        charging.record(self.tx, self.ledgers[0], call.caller, costing(usd))
        first, call.ended = not call.ended, True
        if first and (call.charged is None or usd > call.charged):
            call.known = usd if call.charged is None else call.known
            call.charged, call.entries = usd, call.entries + 1
            name = call.caller.thread_id
            if any(self.spent(holder) >= self.allowed[holder] for holder in HOLDERS[name] & self.allowed.keys()):
                assert threads.get(self.tx, name).halted

    @rule(replica=st.integers(0, 1))
    def restart(self, replica):
        self.dead.append(self.ledgers[replica].replica.id)
        self.ledgers[replica].replica.id = f"replica-{len(self.dead) + 1}"

    @precondition(lambda self: self.dead)
    @rule(pick=PICK)
    def charge_for_a_dead_replica(self, pick):
        dead = self.dead[pick % len(self.dead)]
        while charging.record_abandoned(self.tx, self.ledgers[1], dead):
            pass
        for call in self.sent:
            if call.replica == dead and call.charged is None:
                call.known, call.charged, call.entries = call.noted, call.noted, 1

    @precondition(lambda self: len(self.sent) > 4)
    @rule(name=st.sampled_from(["a11", "a2", "b"]))
    def archive(self, name):
        with self.ledgers[0].trees.locked(self.tx, LINEAGES[name][-1]) as tree:
            if name in tree.threads:
                stopping.archive(tree, tree.threads[name])

    @invariant()
    def only_the_last_call_can_pass_a_limit(self):
        for holder, allowed in self.allowed.items():
            earlier = self.under(holder)[:-1]
            assert sum(call.reserved if call.known is None else call.known for call in earlier) < allowed

    @invariant()
    def each_call_is_charged_once(self):
        for account in quotas.of(self.tx, [USER, PROJECT]):
            assert account.spent == pytest.approx(self.spent(account.scope))
        for thread in threads.where(self.tx):
            assert thread.tree_cost_usd == self.spent(thread.id)
        log = all_tables().tables["events"]
        logged = Counter(row.thread_id for row in self.tx.execute(log.select().where(log.c.type == "model.call")))
        assert logged == Counter(call.caller.thread_id for call in self.sent for _ in range(call.entries))

    @invariant()
    def a_spent_budget_has_halted_its_work(self):
        for thread in threads.where(self.tx):
            if any(self.spent(each) >= self.allowed[each] for each in LINEAGES[thread.id] if each in self.allowed):
                assert thread.halted


TestSpending = Spending.TestCase
TestSpending.settings = settings(max_examples=40, stateful_step_count=40)
