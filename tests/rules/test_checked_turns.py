"""Checks and best-of beside the other rules of a tree."""

from sandboxd.rules.trees import attempts, best_of, checking, messages
from sandboxd.rules.trees.scheduling import advance
from tests.rules.trees import POOL, add, finish, make_tree


def test_a_model_call_that_fails_during_the_check_moves_nothing_to_another_model():
    tree = make_tree()
    thread = add(tree, None, check="make test", pool=POOL)
    finish(tree, thread)
    assert not attempts.fail_over(tree, thread, "auth", None)
    checking.check_ended(tree, thread, {"type": "check.ended", "exit_code": 0, "output": "", "duration": 1})
    assert (thread.status, thread.verdict, thread.provider) == ("completed", "passed", "claude")


def test_a_lead_that_waits_for_the_comparison_is_not_told_it_again():
    tree = make_tree()
    lead = add(tree, None)
    first, last = (add(tree, lead, best_of="th-1") for _ in range(2))
    messages.hold(tree, last, "a wait", 20)
    finish(tree, first)
    finish(tree, last)
    assert [each.state for each in tree.inbox[lead.id] if each.kind == "comparison"] == ["waiting"]
    best_of.take_comparison(tree, first)
    tree.now += 21
    advance(tree)
    finish(tree, lead)
    assert lead.done and not [command for command in tree.commands if command.op == "steer"]
