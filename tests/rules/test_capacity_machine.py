"""Random histories of an installation with tight quotas: several users' trees, waits, questions, losses and spares."""

from contextlib import suppress

from sandboxd.errors import Problem
from sandboxd.rules.sandboxes import sandbox_states as states
from sandboxd.rules.trees import messages, stopping
from tests.rules.fleets import Installation
from tests.rules.trees import finish
from tests.rules.walks import walk

USERS = ("ada", "bob")


def one(chance, items):
    return chance.choice(items) if items else None


class CapacityMachine:
    def __init__(self, chance):
        most = chance.randint(2, 5)
        user = chance.choice([None, 1, 2, 3])
        project = chance.choice([None, 1, 2, 3])
        running = chance.randint(1, 3)
        spares = chance.randint(0, 2)
        limits = {"all": most, "project:shop": project, **{f"user:{name}": user for name in USERS}}
        self.world = Installation(limits, running, spares)

    def running(self, chance):
        return one(chance, [thread for thread in self.world.threads() if thread.status == "running"])

    def tree(self, thread):
        return self.world.trees[thread.root_id]

    def step_start_a_tree(self, chance):
        user = chance.choice(USERS)
        project = chance.choice([None, "shop"])
        started = chance.random() < 0.5
        self.world.spawn(user=user, project=project)
        if started:
            self.world.run_keepers()

    def step_delegate(self, chance):
        children = chance.choice([1, 1, 4])
        fresh = chance.choice([True, True, False])
        wait = chance.random() < 0.5
        for _ in range(children if (parent := self.running(chance)) else 0):
            with suppress(Problem):
                child = self.world.spawn(parent, fresh=fresh)
                if wait:
                    self.world.wait_for(child)

    def step_ask(self, chance):
        gives_up = chance.random() < 0.5
        if (thread := self.running(chance)) and thread.parent_id:
            messages.ask(self.tree(thread), thread, "which?")
            messages.hold(self.tree(thread), thread, messages.ASKING, 10**9)
            self.world.advance()
            if gives_up:
                self.end_turn(thread)

    def step_turn_ends(self, chance):
        if thread := self.running(chance):
            self.end_turn(thread)

    def end_turn(self, thread):
        messages.hold(self.tree(thread), thread, messages.ASKING, 0)
        for child in self.tree(thread).children[thread.id]:
            messages.hold(self.tree(thread), child, "waiter", 0)
        finish(self.tree(thread), thread)

    def step_stop(self, chance):
        if thread := one(chance, self.world.threads()):
            stopping.stop(self.tree(thread), thread)
            self.world.advance()

    def step_sandbox_is_lost(self, chance):
        if sandbox := one(chance, self.world.awake("all")):
            self.world.lose(sandbox)

    def step_sandbox_is_deleted(self, chance):
        how = chance.choice(["save", "discard"])
        if sandbox := one(chance, list(self.world.sandboxes.values())):
            self.world.change(sandbox, states.request_removal, how)
            for tree in self.world.trees.values():
                stopping.evict(tree, sandbox.id, "deleted")
            self.world.advance()

    def step_keeper_steps(self, chance):
        if sandbox := one(chance, self.world.awake("all")):
            self.world.keep(sandbox)

    def step_keepers_run(self, chance):
        self.world.run_keepers()

    def step_supervise(self, chance):
        """Nobody is left in line who fits, and no user with nothing awake is passed by one who has something."""
        world = self.world
        held = {user: world.count_awake(f"user:{user}") for user in USERS}
        plan = world.supervise()
        for id, scope in plan.blocked.items():
            assert world.count_awake(scope) >= world.limits[scope]
            user = world.sandboxes[id].user
            if scope == "all" and user and not world.count_awake(f"user:{user}"):
                passing = [world.sandboxes[id] for id in plan.start if not states.is_disposable(world.sandboxes[id])]
                assert not any(other.user is None or held[other.user] for other in passing)

    def step_spares_are_refilled_while_there_is_room(self, chance):
        for _ in range(self.world.spares + 1):
            self.world.run_keepers()
            self.world.refill()
        spares = [sandbox for sandbox in self.world.awake("all") if sandbox.user is None]
        assert len(spares) == self.world.spares or self.world.count_awake("all") == self.world.limits["all"]

    def step_nothing_stays_awake_without_a_reason(self, chance):
        self.world.run_keepers(idle_seconds=3600)
        for sandbox in self.world.awake("all"):
            assert sandbox.user is None or self.world.running_in(sandbox.id)

    def step_only_a_standstill_is_broken(self, chance):
        self.world.supervise()
        waits = {thread.id: self.is_waiting(thread) for thread in self.world.threads() if thread.status == "running"}
        for deadlock in self.world.break_deadlocks():
            for holder in self.world.awake(deadlock.limit.name):
                assert all(waits.get(thread.id, True) for thread in self.world.running_in(holder.id))

    def is_waiting(self, thread):
        """As `thread ask` and `thread wait` block."""
        if thread.question is not None and messages.ASKING in thread.holds and not thread.waiting:
            return True
        held = [child for child in self.tree(thread).children[thread.id] if "waiter" in child.holds]
        return bool(held) and not any(child.done or child.question is not None for child in held)

    def check_no_quota_is_passed(self):
        for scope, most in self.world.limits.items():
            running = [s for s in self.world.awake(scope) if not states.is_disposable(s)]
            assert not most or sum(scope == "all" or not sandbox.removal for sandbox in running) <= most

    def check_a_tree_wakes_no_more_sandboxes_than_it_has_slots(self):
        for root_id in self.world.trees:
            queued = [t for t in self.world.tree(root_id) if t.status == "queued" and not t.attempt]
            woken = [t for t in queued if t.waiting == "its sandbox is starting"]
            assert len(woken) <= self.world.running

    def check_a_turn_runs_only_in_a_ready_sandbox(self):
        for thread in self.world.threads():
            assert thread.status != "running" or states.takes_turns(self.world.sandboxes[thread.sandbox_id])

    def finish(self):
        """No deadlock: if every thread that is not blocked goes on to its end, then all of them end."""
        world = self.world
        for _ in range(1000):
            world.run_keepers()
            if not (active := [thread for thread in world.threads() if thread.active]):
                return
            assert any(self.goes_on(thread) for thread in active) or world.break_deadlocks(), "nothing can move"
        raise AssertionError("it never ends")

    def goes_on(self, thread):
        tree = self.tree(thread)
        if thread.question is not None and not thread.waiting and thread.status == "running":
            parent = tree.parent(thread)
        else:
            parent = tree.parent(thread) if thread.status == "queued" and thread.question is not None else None
        if parent and parent.status != "queued":  # Its parent or a person answers.
            messages.tell(tree, thread, "this", None)
            messages.hold(tree, thread, messages.ASKING, 0)
            self.world.advance()
            return True
        if thread.status == "running" and not self.is_waiting(thread):
            self.end_turn(thread)
            return True
        return False


def test_no_deadlock_starved_user_needless_sandbox_or_passed_quota():
    walk(CapacityMachine, walks=250, steps=40)
