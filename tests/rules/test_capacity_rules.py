"""The capacity planner, the deadlock search and replicas' liveness, on small cases."""

from sandboxd.rules.sandboxes import liveness
from sandboxd.rules.trees import messages
from tests.rules.fleets import Installation
from tests.rules.trees import finish


def started(world, *args, **options):
    thread = world.spawn(*args, **options)
    world.run_keepers()
    return thread


def test_of_two_leads_that_hold_the_quota_and_wait_the_one_with_fewer_children_is_refused():
    world = Installation({"user:ada": 2})
    leads = [started(world), started(world)]
    few, *many = [world.spawn(leads[0]), world.spawn(leads[1]), world.spawn(leads[1])]
    for child in many:
        world.wait_for(child)
    assert not world.break_deadlocks()  # The first lead still works, and may end its turn.
    world.wait_for(few)
    world.break_deadlocks()
    assert (few.status, few.reason) == ("failed", "sandbox_limit") and "user:ada" in few.detail
    assert [child.status for child in many] == ["queued", "queued"]


def test_a_child_that_holds_the_room_its_parent_needs_to_answer_is_told_to_end_its_turn():
    world = Installation({"all": 1})
    lead = started(world)
    child = world.spawn(lead)
    tree = world.trees[lead.id]
    finish(tree, lead)
    world.run_keepers()
    messages.ask(tree, child, "which?")
    world.advance()
    world.break_deadlocks()
    assert lead.status == "queued" and "cannot wake to answer" in child.waiting
    finish(tree, child)
    world.run_keepers()
    assert lead.status == "running" and world.sandbox(child.sandbox_id).state == "asleep"


def test_a_hundred_fresh_children_hold_only_as_many_sandboxes_as_may_run():
    world = Installation({"all": 128}, running=16)
    lead = started(world)
    children = [world.spawn(lead) for _ in range(100)]
    world.run_keepers()
    assert world.count_awake("all") == 17 and sum(child.status == "running" for child in children) == 16


def test_freed_room_goes_to_the_grandchild_that_its_holders_wait_for():
    world = Installation({"user:ada": 3})
    lead = started(world)
    first, second, sibling = (started(world, lead) for _ in range(3))
    grandchild = started(world, first)
    finish(world.trees[lead.id], second)
    world.run_keepers()
    assert (grandchild.status, sibling.status) == ("running", "queued")


def beats(*times):
    contact = None
    for time in times:
        contact = liveness.beat(contact, time)
    return contact


def test_a_replica_takes_a_silent_one_for_dead_only_after_a_lease_in_touch_itself():
    steady, stalled = beats(*range(0, 32, 2)), beats(*range(0, 16, 2), 30)
    assert liveness.alive([("other", 14), ("third", 29)], steady, 30) == {"third"}
    assert liveness.alive([("other", 14)], stalled, 30) == {"other"}
    assert liveness.alive([("other", 14)], beats(*range(0, 16, 2)), 30) == {"other"}
    assert liveness.alive([("other", 14)], beats(14, *range(30, 42, 2)), 40) == set()
