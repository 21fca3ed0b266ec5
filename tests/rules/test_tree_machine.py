"""Random histories of a tree, with a runner that may do anything a real one could. The invariants hold throughout."""

from collections import Counter
from contextlib import suppress

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from sandboxd.errors import Problem
from sandboxd.rules.trees import attempts, budgets, checking, messages, settling, stopping
from sandboxd.rules.trees.scheduling import FOR_ANSWER, advance
from tests.rules.trees import POOL, add, call, make_tree

pick = st.integers(0, 30)
FATES = ("message.consumed", "message.undelivered")


class TreeMachine(RuleBasedStateMachine):
    @initialize(root=st.sampled_from(["external", "claude", "shell"]), running=st.integers(1, 3))
    def plant(self, root, running):
        self.tree = make_tree(running=running, turns=12, budget_usd=10, threads=9)
        add(self.tree, None, root, "go")
        self.taken = set()
        """The messages that a harness, or the thread by itself, has said that it took."""

    def one(self, number, condition=lambda thread: True):
        found = [thread for thread in self.tree.threads.values() if thread.status != "archived" and condition(thread)]
        return found[number % len(found)] if found else None

    def running(self, number):
        return self.one(number, lambda thread: thread.status == "running")

    def apply(self, thread, change):
        if thread:
            with suppress(Problem):
                change(thread)
            advance(self.tree)

    @rule(
        at=pick,
        provider=st.sampled_from(["claude", "shell"]),
        bound=st.sampled_from([{}, {}, {"timeout": 30}, {"budget_usd": 3}, {"pool": POOL}, {"side": True}]),
        held_to=st.sampled_from(
            [{}, {}, {"check": "make"}, {"answer_schema": "{}"}, {"check": "make", "answer_schema": "{}"}]
        ),
        person=st.booleans(),
    )
    def spawn(self, at, provider, bound, held_to, person):
        bound = bound | held_to
        provider = "claude" if "pool" in bound else provider
        self.apply(self.one(at), lambda parent: add(self.tree, parent, provider, "go", by_person=person, **bound))

    @rule(at=pick)
    def spawn_best_of(self, at):
        def spawn(parent):
            candidates = [add(self.tree, parent, prompt=None, check="make") for _ in range(2)]
            for candidate in candidates:
                candidate.best_of = candidates[0].id
                messages.tell_as_system(self.tree, candidate, "go")

        self.apply(self.one(at), spawn)

    @rule(at=pick, code=st.sampled_from([0, 1, None]))
    def check_ends(self, at, code):
        ended = {"exit_code": code, "output": "", "duration": 1}
        self.apply(self.one(at, lambda t: t.checking), lambda t: checking.check_ended(self.tree, t, ended))

    @rule(at=pick, by_parent=st.booleans())
    def tell(self, at, by_parent):
        self.apply(
            self.one(at), lambda t: messages.tell(self.tree, t, "more", self.tree.parent(t) if by_parent else None)
        )

    @rule(at=pick, consumed=st.booleans())
    def harness_takes_its_messages(self, at, consumed):
        def take(thread):
            for message in list(self.tree.inbox[thread.id]):
                if consumed and not message.is_with_server:
                    self.taken.add((thread.id, message.seq))
                attempts.message_moved(self.tree, thread, message.id, consumed=consumed)

        self.apply(self.running(at), take)

    @rule(at=pick)
    def a_report_comes_after_its_attempt_was_ended(self, at):
        def take(thread):
            for command in self.tree.commands:
                if command.thread_id == thread.id and command.body.get("attempt") == thread.attempt:
                    for seq in command.body["messages"]:
                        self.taken.add((thread.id, seq))
                        attempts.taken_late(self.tree, thread, str(seq))

        self.apply(self.one(at, lambda thread: thread.status != "running"), take)

    @rule(at=pick, reason=st.sampled_from([None, None, None, "crash", "rate_limit"]), json=st.sampled_from(["1", None]))
    def attempt_ends(self, at, reason, json):
        ending = not reason, reason, None, "said", checking.Validated(json)
        self.apply(self.running(at), lambda t: attempts.attempt_ended(self.tree, t, *ending))

    @rule(at=pick)
    def ask(self, at):
        self.apply(self.running(at), lambda thread: messages.ask(self.tree, thread, "which?"))

    @rule(at=pick, seconds=st.sampled_from([0, 20]))
    def parent_waits(self, at, seconds):
        self.apply(self.one(at), lambda thread: messages.hold(self.tree, thread, "waiter", seconds))

    @rule(at=pick)
    def parent_acknowledges(self, at):
        if child := self.one(at):
            self.taken |= {
                (child.parent_id, m.seq) for m in self.tree.inbox[child.parent_id] if m.sender_id == child.id
            }
            self.apply(child, lambda thread: messages.take_result(self.tree, thread, thread.turn))

    @rule(at=pick)
    def reads_its_answer(self, at):
        def read(thread):
            answers = [message for message in self.tree.inbox[thread.id] if message.kind == "answer"]
            self.taken |= {(thread.id, message.seq) for message in answers}
            messages.take(self.tree, thread, [message.id for message in answers])

        self.apply(self.one(at), read)

    @rule(at=pick)
    def model_call(self, at):
        self.apply(self.running(at), lambda thread: budgets.charge(self.tree, thread, call(2)))

    @rule(at=pick)
    def raise_limits(self, at):
        self.apply(self.one(at), lambda thread: messages.raise_limits(self.tree, thread, thread.tree_cost_usd + 5, 60))

    @rule(at=pick, archive=st.booleans())
    def stop(self, at, archive):
        if top := self.one(at):
            self.apply(top, lambda thread: (stopping.archive if archive else stopping.stop)(self.tree, thread))
            assert all(member.halted and not member.active for member in self.tree.subtree(top))

    @rule(how=st.sampled_from([settling.lose_sandbox, settling.fail_sandbox]))
    def sandbox_goes(self, how):
        how(self.tree, "sb", "sandbox_lost", "gone")
        advance(self.tree)

    @rule()
    def sandbox_is_deleted(self):
        stopping.evict(self.tree, "sb", "deleted")
        advance(self.tree)
        assert not any(thread.active for thread in self.tree.threads.values())

    @rule(seconds=st.sampled_from([1, 25]))
    def time_passes(self, seconds):
        self.tree.now += seconds
        advance(self.tree)

    @invariant()
    def logs_are_gapless(self):
        for thread in self.tree.threads.values():
            assert [e.seq for e in self.tree.events if e.thread_id == thread.id] == list(range(1, thread.last_seq + 1))

    @invariant()
    def each_settled_turn_has_one_notice(self):
        children = [t for t in self.tree.threads.values() if t.parent_id and not t.side]
        expected = [(child.id, turn) for child in children for turn in range(1, child.turn + (not child.active))]
        notices = [(e.fields["child_id"], e.fields["child_turn"]) for e in self.tree.events if e.type == "notice"]
        shared = {child.id for child in children if child.best_of}
        assert sorted(one for one in notices if one[0] not in shared) == sorted(
            o for o in expected if o[0] not in shared
        )

    @invariant()
    def a_best_of_has_one_notice_once_all_its_candidates_have_ended(self):
        told = Counter(each["id"] for e in self.tree.events for each in e.fields.get("candidates", ()))
        for thread in self.tree.threads.values():
            if thread.best_of and self.tree.parent(thread).status != "archived":
                assert told[thread.id] == thread.compared
                group = [other for other in self.tree.threads.values() if other.best_of == thread.best_of]
                assert thread.compared or not all(other.done for other in group)

    @invariant()
    def no_report_is_finished_unchecked(self):
        for thread in self.tree.threads.values():
            assert thread.repairs_used <= thread.repairs and (thread.status == "running" or not thread.checking)
            if thread.is_checked and thread.status == "completed" and thread.done:
                assert thread.verdict == "passed"

    @invariant()
    def each_message_is_open_or_has_one_fate(self):
        fates = Counter((e.thread_id, int(e.fields["message_id"])) for e in self.tree.events if e.type in FATES)
        fates.update((message.thread_id, message.seq) for inbox in self.tree.inbox.values() for message in inbox)
        assert set(fates.values()) <= {1}
        for event in self.tree.events:
            to_agent = self.tree.threads[event.thread_id].is_agent
            if event.type == "message" or (event.type == "notice" and to_agent):
                assert (event.thread_id, event.seq) in fates

    @invariant()
    def what_an_agent_has_not_taken_is_still_on_its_way(self):
        for event in self.tree.events:
            thread = self.tree.threads[event.thread_id]
            if event.type in ("message", "notice") and thread.is_agent and thread.status != "archived":
                on_its_way = any(message.seq == event.seq for message in self.tree.inbox[thread.id])
                assert on_its_way or (thread.id, event.seq) in self.taken

    @invariant()
    def a_running_agent_has_been_sent_all_that_no_wait_holds(self):
        for thread in self.tree.threads.values():
            if thread.is_agent and thread.status == "running" and not thread.checking:
                sent = {
                    seq
                    for command in self.tree.commands
                    if command.thread_id == thread.id and command.body.get("attempt") == thread.attempt
                    for seq in command.body["messages"]
                }
                assert all(m.seq in sent or messages.is_held(self.tree, thread, m) for m in self.tree.inbox[thread.id])

    @invariant()
    def no_script_is_run_twice(self):
        scripts = [
            (command.thread_id, *command.body["messages"])
            for command in self.tree.commands
            if command.op == "turn" and not self.tree.threads[command.thread_id].is_agent
        ]
        assert len(scripts) == len(set(scripts))

    @invariant()
    def nothing_is_stuck(self):
        for thread in self.tree.threads.values():
            inbox = self.tree.inbox[thread.id]
            assert not (thread.halted and thread.active)
            assert thread.unread == sum(message.state == "unread" for message in inbox)
            assert thread.status != "archived" or thread.wake_at is None
            if thread.status != "running":
                assert all(message.is_with_server for message in inbox)
            if thread.status == "queued" and thread.waiting == FOR_ANSWER:
                assert thread.question is not None
            elif thread.status == "queued":
                others = [t for t in self.tree.threads.values() if t.status == "running"]
                assert sum(not self.tree.active_descendants(t) for t in others) >= self.tree.limits.running
            if thread.done:
                assert not thread.active and not self.tree.active_descendants(thread)
            elif not any(member.active for member in self.tree.subtree(thread)) and thread.status != "idle":
                assert any(member.wake_at for member in self.tree.threads.values())

    @invariant()
    def every_turn_command_has_a_message(self):
        assert all(command.body["messages"] for command in self.tree.commands if command.op == "turn")

    @invariant()
    def subtree_costs_add_up(self):
        for thread in self.tree.threads.values():
            assert thread.tree_cost_usd == sum(member.cost_usd for member in self.tree.subtree(thread))


TestTree = TreeMachine.TestCase
TestTree.settings = settings(max_examples=150, stateful_step_count=50)
