"""Trees in memory, with a sandbox that is always ready."""

from sandboxd.rules.trees import attempts, best_of, messages, spawning
from sandboxd.rules.trees.scheduling import advance
from sandboxd.rules.trees.thread import Thread
from sandboxd.rules.trees.tree import Limits, Tree

POOL = [{"provider": "claude", "model": "a"}, {"provider": "codex", "model": "b"}, {"provider": "pi", "model": "c"}]


class Ready:
    def __init__(self):
        self.cooling = []

    def wake(self, sandbox_id):
        return None

    def is_ready(self, sandbox_id):
        return True

    def output(self, thread, limit):
        return ""

    def candidate(self, thread):
        return best_of.candidate(thread, "", 0)

    def waiting_bytes(self, thread):
        return 0

    def is_cooling(self, user, entry):
        return entry in self.cooling

    def cool(self, user, entry):
        self.cooling.append(entry)


def make_tree(**limits):
    usual = {"depth": 3, "running": 16, "threads": 100, "budget_usd": 50, "turns": 200, "waiting_messages": 1000}
    return Tree([], [], Limits(**{**usual, "log": 10_000, "message": 2**21, **limits}), Ready(), 1000.0)


def add(tree, parent, provider="claude", prompt="go", by_person=False, **fields):
    id = f"th-{len(tree.threads)}"
    fields = {"model": "a", "sandbox_id": None if provider == "external" else "sb", **fields}
    thread = Thread(id, id, "user", provider, "0" * 32, tree.now, **fields)
    if parent:
        spawning.check_room(tree, parent, thread, by_person=by_person)
    spawning.join(tree, thread, parent)
    if prompt and provider != "external":
        messages.tell(tree, thread, prompt, None if by_person else parent)
    advance(tree)
    return thread


def finish(tree, thread, answer="done", reason=None):
    """The harness takes what it was given, and ends its turn."""
    assert thread.status == "running"
    for message in list(tree.inbox[thread.id]):
        attempts.message_moved(tree, thread, message.id, consumed=True)
    attempts.attempt_ended(tree, thread, not reason, reason, None, answer)
    advance(tree)


def call(cost):
    tokens = dict.fromkeys(("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens"), 1)
    return {**tokens, "cost_usd": cost, "estimated": False, "self_reported": False}


def logged(tree, thread, type):
    return [event.fields for event in tree.events if event.thread_id == thread.id and event.type == type]
