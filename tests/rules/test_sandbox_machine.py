"""Random histories of one sandbox and its volume. Callers act at any moment, also while the runtime is at work."""

from copy import copy

from sandboxd.rules.sandboxes import sandbox_states as states
from sandboxd.rules.sandboxes.sandbox import AWAKE, DOWN, Sandbox
from tests.rules.walks import walk


class SandboxMachine:
    """`volume` is None, or how many edits its workspace has; -1 is a volume with no whole workspace on it."""

    def __init__(self, chance):
        spare = chance.random() < 0.5
        self.sandbox = Sandbox("sb", 0, None if spare else "ada")
        self.volume, self.spool, self.container, self.boots = None, 0, False, 0
        self.saved = self.owed = self.epoch = 0

    def step_a_message_wakes_it(self, chance):
        if self.sandbox.user:
            states.wake(self.sandbox)

    def step_a_user_claims_it(self, chance):
        as_it_is = chance.random() < 0.5
        if self.sandbox.user is None and self.sandbox.state in ("starting", "ready") and not self.sandbox.removal:
            states.claim(self.sandbox, "ada", as_it_is=as_it_is)

    def step_a_replica_starts_or_adopts_it(self, chance):
        replica = chance.choice("ab")
        (states.start if self.sandbox.state == "pending" else states.take_over)(self.sandbox, replica)

    def step_removal_is_requested(self, chance):
        how = chance.choice(["save", "save", "release", "discard"])
        deleted = self.sandbox.is_being_deleted
        if how != "release" or self.sandbox.state == "asleep" or deleted:
            states.request_removal(self.sandbox, how)
        assert self.sandbox.is_being_deleted or not deleted
        if self.sandbox.removal == "discard":
            self.owed = self.saved

    def step_an_agent_edits(self, chance):
        if states.takes_turns(self.sandbox) and self.sandbox.user and self.container:
            self.volume += 1
            self.owed = self.volume

    def step_it_is_idle(self, chance):
        if states.takes_turns(self.sandbox) and self.sandbox.user:
            states.start_sleeping(self.sandbox)

    def step_someone_removes_its_container(self, chance):
        with_volume = chance.random() < 0.5
        self.container = False
        if with_volume:
            self.volume, self.owed = None, self.saved

    def step_the_reconciler_finds_it(self, chance):
        if self.container or (self.sandbox.state == "removed" and self.volume is not None):
            states.clear_leftover(self.sandbox)

    def step_its_keeper_gives_up(self, chance):
        if self.sandbox.state not in AWAKE:
            return
        has_threads = chance.random() < 0.5
        engine_answers = chance.random() < 0.5
        if engine_answers:
            self.container = False
            self.volume = self.volume if self.sandbox.used else None
        states.fail(self.sandbox, "engine_down", "no engine", has_threads=has_threads)

    def step_its_keeper_steps(self, chance):
        if self.sandbox.state not in AWAKE:
            return
        meanwhile = chance.choice([None, None, "claim", "delete"])
        sandbox, step = self.sandbox, states.next_step(self.sandbox)
        if step == "remove":
            self.volume, self.container = None, False
            states.finish_removal(sandbox)
        elif step == "sleep":
            self.container = False
            states.fall_asleep(sandbox)
        elif step == "connect" and not self.container:
            states.start_sleeping(sandbox)
        else:
            self.greet()
            if sandbox.removal:
                self.save()
            elif sandbox.state == "starting":
                self.prepare(chance, meanwhile)

    def step_all_goes_well_for_a_while(self, chance):
        self.step_a_message_wakes_it(chance)
        for _ in range(chance.randint(2, 5)):
            self.step_a_replica_starts_or_adopts_it(chance)
            self.step_its_keeper_steps(chance)
            self.step_an_agent_edits(chance)

    def greet(self):
        self.boots += not self.container
        self.container = True
        if self.volume is None:
            self.volume, self.spool = -1, self.spool + 1
        if self.sandbox.spool != str(self.spool):
            states.record_new_volume(self.sandbox, str(self.spool))
        if self.sandbox.boot != str(self.boots):
            states.record_new_runner(self.sandbox, str(self.boots))

    def save(self):
        if states.holds_work(self.sandbox):
            self.saved = max(self.volume, 0)
            states.record_saved(self.sandbox, "blob", None)

    def prepare(self, chance, meanwhile):
        seen = copy(self.sandbox)
        if meanwhile == "claim":
            self.step_a_user_claims_it(chance)
        elif meanwhile == "delete":
            states.request_removal(self.sandbox, "save")
        if not seen.prepared:
            self.volume = -1 if meanwhile == "delete" else self.saved
        states.become_ready(self.sandbox, seen.user)

    def check_work_is_on_the_volume_or_saved(self):
        assert self.owed <= max(self.saved, self.volume or 0)

    def check_turns_get_all_the_work_so_far(self):
        if states.takes_turns(self.sandbox) and self.container:
            assert self.volume >= self.owed

    def check_a_removal_always_has_a_keeper_or_waits_for_one(self):
        assert not (self.sandbox.removal and self.sandbox.state in DOWN)

    def check_only_an_awake_sandbox_has_a_keeper_and_epochs_never_go_back(self):
        assert self.sandbox.state in AWAKE or self.sandbox.owner is None
        assert self.sandbox.epoch >= self.epoch
        self.epoch = self.sandbox.epoch

    def check_a_spare_is_never_used_or_left_asleep(self):
        assert self.sandbox.user or not (self.sandbox.used or self.sandbox.state == "asleep")


def test_no_history_of_a_sandbox_loses_work():
    walk(SandboxMachine, walks=2000, steps=80)
