"""An installation in memory: the real rules of trees, sandboxes and capacity, with keepers that the test steps."""

from itertools import count

from sandboxd.rules.sandboxes import capacity, deadlocks
from sandboxd.rules.sandboxes import sandbox_states as states
from sandboxd.rules.sandboxes.sandbox import AWAKE, Sandbox
from sandboxd.rules.trees import messages, scheduling, settling, spawning
from sandboxd.rules.trees.thread import Thread
from tests.rules.trees import Ready, make_tree

SPARE = "spare-key"


class Installation(Ready):
    """Both the surroundings of its trees and the fleet of its planner."""

    def __init__(self, limits, running=16, spares=0):
        super().__init__()
        self.limits, self.running, self.spares = limits, running, spares
        self.sandboxes, self.trees, self.asked_to_sleep = {}, {}, set()
        self._clock = count(1)

    def wake(self, sandbox_id):
        sandbox = self.sandboxes[sandbox_id]
        if states.takes_turns(sandbox):
            return None
        self.change(sandbox, states.wake)
        return "its sandbox is starting"

    def is_ready(self, sandbox_id):
        return self.sandboxes[sandbox_id].state == "ready"

    def waiting(self):
        return sorted((s for s in self.sandboxes.values() if s.state == "pending"), key=lambda s: s.changed_at)

    def depth(self, sandbox_id):
        return max((thread.depth for thread in self.active_in(sandbox_id)), default=0)

    def limit(self, scope):
        return capacity.Limit(self.limits[scope], scope) if self.limits.get(scope) else None

    def count_awake(self, scope):
        return len(self.awake(scope))

    def awake(self, scope):
        return [s for s in self.sandboxes.values() if s.state in AWAKE and scope in capacity.scopes_of(s)]

    def idle_seconds(self, sandbox_id):
        return 0 if self.running_in(sandbox_id) else 60

    def sandbox(self, sandbox_id):
        return self.sandboxes[sandbox_id]

    def running_in(self, sandbox_id):
        return [thread for thread in self.active_in(sandbox_id) if thread.status == "running"]

    def tree(self, root_id):
        return [thread for thread in self.trees[root_id].threads.values() if thread.status != "archived"]

    def threads(self):
        return [thread for root_id in self.trees for thread in self.tree(root_id)]

    def active_in(self, sandbox_id):
        return [thread for thread in self.threads() if thread.active and thread.sandbox_id == sandbox_id]

    def change(self, sandbox, transition, *args, **options):
        before = sandbox.state
        result = transition(sandbox, *args, **options)
        if sandbox.state != before:
            sandbox.changed_at = next(self._clock)
        return result

    def advance(self):
        for tree in self.trees.values():
            scheduling.advance(tree)
        for sandbox in self.waiting():
            if sandbox.user and not self.active_in(sandbox.id):
                self.change(sandbox, states.leave_line)

    def new_sandbox(self, **fields):
        sandbox = Sandbox(f"sb-{len(self.sandboxes)}", 0, changed_at=next(self._clock), **fields)
        self.sandboxes[sandbox.id] = sandbox
        return sandbox

    def spawn(self, parent=None, *, user="ada", project=None, fresh=True):
        id = f"th-{next(self._clock)}"
        tree = self.trees[parent.root_id] if parent else make_tree(running=self.running, turns=10_000, threads=1000)
        user, project = (parent.user, parent.project_id) if parent else (user, project)
        thread = Thread(id, id, user, "claude", "0" * 32, next(self._clock), project_id=project)
        if parent:
            spawning.check_room(tree, parent, thread, by_person=False)
        else:
            tree.context, self.trees[id] = self, tree
        thread.sandbox_id = self._provide(tree, parent, user, project).id if fresh else parent.sandbox_id
        spawning.join(tree, thread, parent)
        messages.tell(tree, thread, "go", parent)
        scheduling.advance(tree)
        return thread

    def _provide(self, tree, parent, user, project):
        spares = [s for s in self.awake("all") if s.spare_key and s.state != "sleeping" and not s.removal]
        wanted = not project and scheduling.has_free_slot(tree, parent)
        if spares and wanted and capacity.may_claim_spare(self, user, project):
            self.change(spares[0], states.claim, user, as_it_is=True)
            return spares[0]
        return self.new_sandbox(user=user, project_id=project, state="asleep")

    def wait_for(self, child):
        messages.hold(self.trees[child.root_id], child, "waiter", 10**9)

    def supervise(self):
        plan = capacity.plan(self)
        for id in plan.start:
            self.change(self.sandboxes[id], states.start, "replica")
        for id in plan.discard:
            self.change(self.sandboxes[id], states.request_removal, "discard")
        self.asked_to_sleep.update(plan.sleep)
        return plan

    def break_deadlocks(self):
        found = deadlocks.find(self, self.supervise().blocked)
        for deadlock in found:
            deadlocks.resolve(self.trees[deadlock.root_id], deadlock)
        self.advance()
        return found

    def refill(self):
        spares = [s for s in self.sandboxes.values() if s.spare_key and s.state in ("pending", *AWAKE)]
        if capacity.plan_spares(self, spares, {SPARE: self.spares}, ()).add:
            self.new_sandbox(spare_key=SPARE)

    def keep(self, sandbox, idle_seconds=0):
        """One step of an awake sandbox's keeper, with a runtime that does what it is asked."""
        step, urgent = states.next_step(sandbox), sandbox.id in self.asked_to_sleep
        self.asked_to_sleep.discard(sandbox.id)
        if step == "remove":
            self.change(sandbox, states.finish_removal)
        elif step == "sleep":
            self.change(sandbox, states.fall_asleep)
        elif sandbox.removal:
            self.change(sandbox, states.record_saved, "blob", None)
        elif step == "start":
            self.change(sandbox, states.become_ready, sandbox.user)
        elif not capacity.keeps_awake(self.active_in(sandbox.id)) and capacity.is_due_to_sleep(
            sandbox, idle_seconds, 1800, urgent=urgent
        ):
            self.change(sandbox, states.start_sleeping)
        self.advance()

    def lose(self, sandbox):
        self.change(sandbox, states.start_sleeping)
        for tree in self.trees.values():
            settling.lose_sandbox(tree, sandbox.id, "sandbox_lost", "gone")
        self.advance()

    def run_keepers(self, idle_seconds=0):
        """Plan and keep, until no sandbox changes."""
        while True:
            before = [repr(sandbox) for sandbox in self.sandboxes.values()]
            self.supervise()
            for sandbox in self.awake("all"):
                self.keep(sandbox, idle_seconds)
            if before == [repr(sandbox) for sandbox in self.sandboxes.values()]:
                return
