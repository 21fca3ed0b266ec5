"""Nothing that a harness writes can break its adapter."""

import asyncio
import json
import os
import re
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from sandboxd import harnesses
from sandboxd.harnesses import Spec, channel, repository
from sandboxd.harnesses.repository.checkout import Checkout
from sandboxd.harnesses.turn import Turn
from sandboxd.rules.call_failures import classify
from tests.harnesses.host import Thread

quick = settings(derandomize=True, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck))


def pipe(*chunks):
    rest = [chunk for chunk in chunks if chunk]

    async def read(_):
        return rest.pop(0) if rest else b""

    return SimpleNamespace(read=read)


async def parse(*chunks):
    return [value async for value in channel.objects(pipe(*chunks))]


@quick
@given(
    st.lists(st.dictionaries(st.text(), st.text()) | st.binary().map(lambda junk: b"?" + junk.replace(b"{", b""))),
    st.integers(1, 40),
)
def test_objects_survive_junk_and_any_chunking(lines, size):
    data = b"".join((x if isinstance(x, bytes) else json.dumps(x, ensure_ascii=False).encode()) + b"\n" for x in lines)
    chunks = [data[start : start + size] for start in range(0, len(data), size)]
    assert asyncio.run(parse(*chunks)) == [line for line in lines if isinstance(line, dict)]


async def test_long_and_deep_lines(monkeypatch):
    monkeypatch.setattr(channel, "LONGEST_LINE", 6_000_000)
    long = json.dumps({"text": "x" * 5_000_000}).encode()
    found = await parse(long, b"\n", long, long, b"\n", b"[" * 100_000, b'\n{"a": 1}\n')
    assert found == [json.loads(long), {"a": 1}]


def messages(module):
    """JSON made of the very words that an adapter looks for, so that it reaches deep into it."""
    folder = Path(harnesses.__file__).parent
    source = "".join((folder / f"{name}.py").read_text() for name in (module, "rpc"))
    words = st.sampled_from(sorted({*re.findall(r'"([A-Za-z_/]+)"', source)}))
    leaves = words | st.none() | st.booleans() | st.integers(-1, 600)
    values = st.recursive(leaves, lambda x: st.lists(x, max_size=2) | st.dictionaries(words, x), max_leaves=8)
    head = st.fixed_dictionaries({"type": words}, optional={"method": words, "id": leaves, "params": values})
    return st.lists(st.tuples(st.dictionaries(words, values, max_size=4), head).map(lambda x: x[0] | x[1]), max_size=8)


LAST_WORDS = {
    "claude": {"type": "stream_event", "event": {"type": "content_block_delta", "delta": {"text": "alive"}}},
    "codex": {"method": "item/agentMessage/delta", "params": {"threadId": "", "itemId": "i", "delta": "alive"}},
    "pi": {"type": "message_update", "assistantMessageEvent": {"type": "text_delta", "delta": "alive"}},
    "opencode": {
        "method": "session/update",
        "params": {"sessionId": None, "update": {"sessionUpdate": "agent_message_chunk", "content": {"text": "alive"}}},
    },
}


@pytest.mark.parametrize("provider", LAST_WORDS)
def test_malformed_messages_are_skipped(tmp_path, provider):
    async def feed(lines):
        thread = Thread(tmp_path, "t", tmp_path, "").use(provider)
        data = "".join(json.dumps(line) + "\n" for line in [*lines, LAST_WORDS[provider]]).encode()

        async def spawn(argv, env):
            stdin = SimpleNamespace(is_closing=lambda: True)
            return SimpleNamespace(stdin=stdin, stdout=pipe(data), stderr=pipe(), wait=lambda: asyncio.sleep(0, 0))

        thread.spawn, thread.harness.turn = spawn, Turn(thread)
        thread.harness._configured = True
        await asyncio.gather(thread.harness.launch(), return_exceptions=True)
        await thread.harness.channel.ended
        assert thread.text().endswith("alive")

    @quick
    @given(messages("acp" if provider == "opencode" else provider))
    def check(lines):
        asyncio.run(feed(lines))

    check()


@pytest.mark.parametrize(
    ("status", "text", "reason"),
    [
        (429, "You exceeded your current quota", "rate_limit"),
        (403, "Key limit exceeded", "rate_limit"),
        (400, "acme/x is not a valid model ID", "model_not_found"),
        (400, "This model's maximum context length is 128000 tokens", "context"),
        (None, "Not logged in · Please run /login", "auth"),
        (None, "terminated", "outage"),
        (502, "", "outage"),
    ],
)
def test_reasons(status, text, reason):
    assert classify(status, text) == reason


def test_instruction_files_are_read_once_and_only_from_the_repository(tmp_path):
    (tmp_path / "outside").write_text("private")
    root = tmp_path / "repo"
    (root / ".git").mkdir(parents=True)
    (root / "sub").mkdir()
    (root / "AGENTS.md").write_text("rules")
    (root / "CLAUDE.md").symlink_to("AGENTS.md")
    (root / "sub/AGENTS.md").symlink_to(tmp_path / "outside")
    os.mkfifo(root / "sub/CLAUDE.md")
    text = repository.read(Checkout.around(root / "sub"), Spec("pi"), {}).instructions
    assert (text.count("rules"), "private" in text) == (1, False)
