"""The state machine of a sandbox. Nothing else assigns its state, its keeper, or what is known of its volume.

    pending -> starting -> ready -> sleeping -> asleep -> pending, and round again

A start or a save that cannot succeed ends in `failed`, and a removal in `removed`. A message brings either back.
"""

from typing import Literal

from sandboxd.rules.sandboxes.sandbox import AWAKE, DOWN, OFFLINE, Removal, Sandbox, SandboxState

NO_ROOM = "capacity"
"""The reason of a sandbox that waits for room."""
KeeperStep = Literal["remove", "sleep", "start", "connect"]


def _enter(sandbox: Sandbox, state: SandboxState, reason: str | None = None, detail: str | None = None) -> None:
    sandbox.state, sandbox.reason, sandbox.detail = state, reason, detail
    if state not in AWAKE:
        sandbox.owner = None


def holds_work(sandbox: Sandbox) -> bool:
    """Whether its volume may have something that is nowhere else, and that nobody has asked to discard."""
    return sandbox.kind == "cloud" and sandbox.used and not sandbox.released and sandbox.removal != "discard"


def is_disposable(sandbox: Sandbox) -> bool:
    """Whether it is to be removed, with nothing left to save."""
    return sandbox.removal is not None and not holds_work(sandbox)


def takes_turns(sandbox: Sandbox) -> bool:
    """Whether a turn can be sent to it now."""
    return sandbox.state == "ready" and not sandbox.removal


def next_step(sandbox: Sandbox) -> KeeperStep:
    """What the keeper of an awake sandbox asks of its runtime."""
    if is_disposable(sandbox):
        return "remove"
    if sandbox.state == "sleeping":
        return "sleep"
    return "start" if sandbox.state == "starting" else "connect"


def wake(sandbox: Sandbox) -> None:
    """Put it in line, if it is down. A removed one is rebuilt from its saved work."""
    if sandbox.state in DOWN:
        _enter(sandbox, "pending")


def wait_for_room(sandbox: Sandbox, why: str) -> None:
    if sandbox.state in ("pending", "starting"):
        sandbox.reason, sandbox.detail = NO_ROOM, why


def leave_line(sandbox: Sandbox) -> None:
    """Stop waiting for room, since the turns that wanted it have ended."""
    if sandbox.state == "pending" and sandbox.kind == "cloud" and not sandbox.removal:
        _enter(sandbox, "asleep")


def start(sandbox: Sandbox, replica: str) -> None:
    """Give a sandbox that is not awake its room, and a keeper."""
    if sandbox.state not in AWAKE:
        _enter(sandbox, "starting")
        take_over(sandbox, replica)


def take_over(sandbox: Sandbox, replica: str) -> None:
    """Make `replica` the keeper of an awake sandbox. From now on an earlier keeper can commit nothing."""
    if sandbox.state in AWAKE:
        sandbox.owner = replica
        sandbox.epoch += 1


def claim(spare: Sandbox, user: str, *, as_it_is: bool) -> None:
    """Give a spare to a user. It is prepared again for her, unless it is ready and will do `as_it_is`."""
    spare.user, spare.spare_key = user, None
    if as_it_is and spare.state == "ready":
        spare.used = spare.touched = True
    else:
        spare.prepared = False
        _enter(spare, "starting")


def record_new_volume(sandbox: Sandbox, spool: str) -> bool:
    """Record that the runner is on an empty volume, and return whether the earlier one was lost with work on it."""
    lost = sandbox.kind == "cloud" and sandbox.prepared and sandbox.used and not sandbox.released
    sandbox.spool, sandbox.acked, sandbox.prepared = spool, 0, False
    if lost:  # Or a removal would save the empty volume over the last save.
        sandbox.released = sandbox.saved is not None
    return lost


def record_new_runner(sandbox: Sandbox, boot: str) -> bool:
    """Record that the runner has started afresh, and return whether the earlier one may have had turns."""
    sandbox.boot, was_ready = boot, sandbox.state == "ready"
    if was_ready:
        _enter(sandbox, "starting")
    return was_ready


def touch(sandbox: Sandbox) -> None:
    """Record that untrusted code is about to go onto its volume."""
    sandbox.touched = True


def replace_volume(sandbox: Sandbox) -> None:
    """Record that the server has removed a volume that held no work, so that set-up can have a clean one."""
    sandbox.touched = False


def become_ready(sandbox: Sandbox, prepared_for: str | None) -> bool:
    """Open it for turns, and return whether it did.

    A spare that was claimed meanwhile must be prepared again. A removal may have cut the preparation short, and half a
    workspace must never be saved over the whole one.
    """
    if sandbox.state != "starting" or sandbox.user != prepared_for or sandbox.removal:
        return False
    sandbox.prepared, sandbox.used, sandbox.released = True, sandbox.user is not None, False
    sandbox.touched = sandbox.user is not None
    _enter(sandbox, "ready")
    return True


def start_sleeping(sandbox: Sandbox) -> None:
    """Have its keeper end its container, because it is idle or lost."""
    if sandbox.state in AWAKE:
        _enter(sandbox, "sleeping")


def fall_asleep(sandbox: Sandbox) -> None:
    """Record that its container is gone.

    A spare is then discarded. A sandbox that awaits removal goes back in line, since only a keeper can save or remove
    it.
    """
    if sandbox.user is None:
        sandbox.removal = "discard"
    _enter(sandbox, "pending" if sandbox.removal else "asleep")


def fail(sandbox: Sandbox, reason: str, detail: str, *, has_threads: bool) -> None:
    """Give up starting or saving it. It is kept if its volume may hold work, or a thread could try again."""
    sandbox.removal = None
    _enter(sandbox, "failed" if sandbox.used or has_threads else "removed", reason, detail)


def request_removal(sandbox: Sandbox, how: Removal) -> None:
    """Ask for its volume to go. One that is down goes in line, since only a keeper can save or remove it.

    A release never takes the place of a deletion.
    """
    if sandbox.state != "removed" and not (how == "release" and sandbox.removal):
        sandbox.removal = how
        wake(sandbox)


def record_saved(sandbox: Sandbox, work: str, homes: str | None) -> None:
    """Record that all of its work is on the server, so that its volume may go."""
    sandbox.saved, sandbox.saved_homes, sandbox.released = work, homes, True


def finish_removal(sandbox: Sandbox) -> None:
    """Record that its volume is gone."""
    _enter(sandbox, "asleep" if sandbox.removal == "release" else "removed")
    sandbox.removal, sandbox.prepared, sandbox.released, sandbox.touched = None, False, True, False


def clear_leftover(sandbox: Sandbox) -> None:
    """Have a keeper end what the runtime still runs for a sandbox that is down."""
    if sandbox.state == "removed":
        sandbox.removal = "discard"
    if sandbox.state in DOWN:
        _enter(sandbox, "sleeping")


def is_machine_removed(machine: Sandbox) -> bool:
    """Whether a person's machine was deleted. It stays so, though a message to one of its threads puts it in line."""
    return machine.state == "removed" or machine.released or machine.removal is not None


def rejoin_machine(machine: Sandbox) -> None:
    """Put a machine that has joined before back in line, to wait for it to dial in."""
    _enter(machine, "pending")


def disconnect_machine(machine: Sandbox) -> bool:
    """Record that `sandboxd host` has ended, and return whether the machine may have had turns."""
    connected = machine.state in AWAKE and not is_machine_removed(machine)
    if connected:
        _enter(machine, "asleep")
        machine.epoch += 1
    return connected


def go_offline(machine: Sandbox, detail: str) -> None:
    """Record that a machine has gone silent. It keeps its turns, and is offered no new one."""
    machine.reason, machine.detail = OFFLINE, detail


def come_online(machine: Sandbox) -> None:
    machine.reason, machine.detail = None, None
