"""Mending a saved conversation damages nothing else in it, whatever the file holds."""

import json

from hypothesis import given
from hypothesis import strategies as st

from sandboxd.harnesses.history import History, fingerprint
from tests.harnesses.test_parsing import quick

KINDS = ["image", "input_image", "thinking", "reasoning", "text", "tool_use", "tool_result", "function_call_output"]
texts = st.sampled_from(["", "refused", "long " * 1000, "é\u2028\ud800"])
blocks = st.recursive(
    texts | st.none() | st.integers(),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.fixed_dictionaries(
            {"type": st.sampled_from(KINDS)},
            optional={"role": st.just("user"), "text": texts, "content": inner, "output": inner, "input": inner},
        )
    ),
    max_leaves=8,
)
entries = st.fixed_dictionaries({"type": st.just("response_item"), "payload": blocks, "own": blocks}) | (
    st.fixed_dictionaries({"message": blocks, "own": blocks})
)


@quick
@given(st.lists(entries | st.sampled_from([b"", b"[1]", b'{"half', b"\xff"]), max_size=6))
def test_only_what_the_model_is_shown_changes_and_it_can_be_put_back(tmp_path, lines):
    path = tmp_path / "session.jsonl"
    saved = [line if isinstance(line, bytes) else json.dumps(line).encode() for line in lines]
    path.write_bytes(b"\n".join(saved))
    history = History([path])
    dropped = [
        history.drop_long_results(),
        history.drop_attachments(),
        history.drop_reasoning(),
        history.drop_prompts({fingerprint("refused")}),
        history.drop_last_tool_calls(),
    ]
    history.save()
    assert any(dropped) or path.read_bytes() == b"\n".join(saved)
    for line, old, new in zip(lines, saved, path.read_bytes().split(b"\n"), strict=False):
        assert len(new) >= len(old)
        assert new == old if isinstance(line, bytes) else json.loads(new)["own"] == line["own"]
    assert History([path]).drop_attachments() == ""
    history.restore()
    assert path.read_bytes() == b"\n".join(saved)
