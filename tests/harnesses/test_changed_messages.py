"""A harness of another version may send a message in a shape that its adapter cannot read."""

import pytest

from sandboxd.scripted import Run, Say, script

# For each harness: a word in the kind of message to change, and the field to take out of it.
SKIPPABLE = {
    "claude": ("tool_result", "tool_use_id"),
    "codex": ("item/agentMessage/delta", "itemId"),
    "pi": ("tool_execution_end", "isError"),
    "opencode": ("tool_call_update", "toolCallId"),
}
ESSENTIAL = {
    "claude": ("command_lifecycle", "command_uuid"),
    "codex": ("turn/completed", "turn"),
    "pi": ("isStreaming", "success"),
    "opencode": ("stopReason", "result"),
}


def without(value, field):
    if isinstance(value, dict):
        return {key: without(each, field) for key, each in value.items() if key != field}
    return [without(each, field) for each in value] if isinstance(value, list) else value


@pytest.mark.parametrize("provider", SKIPPABLE)
async def test_it_is_logged_and_no_turn_hangs(threads, provider):
    thread = threads().use(provider)
    handle, change = thread.harness.handle, SKIPPABLE[provider]

    async def changed(message):
        if change and change[0] in str(message):
            # An ACP agent ends a turn with an answer, whose `error` must be an object.
            message = without(message, change[1]) | ({"error": "odd"} if change[1] == "result" else {})
        await handle(message)

    thread.harness.handle = changed
    outcome = await thread.run(script(Run("true"), Run("true"), Say("whole")))
    assert (outcome.status, outcome.answer) == ("completed", "whole")
    [warning] = thread.of("harness.warning")
    assert f"KeyError('{change[1]}')" in warning["message"]

    change = ESSENTIAL[provider]
    outcome = await thread.run(script(Say("never settled")))
    assert (outcome.status, outcome.reason) == ("failed", "crash")
    assert outcome.detail.startswith(thread.of("harness.warning")[-1]["message"])

    if provider != "opencode":  # It takes seconds to start.
        change = None
        assert (await thread.run(script(Say("well again")))).answer == "well again"
