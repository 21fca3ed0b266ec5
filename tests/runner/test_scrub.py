import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sandboxd.control.signing import Signer
from sandboxd.runner.scrub import LARGEST_EVENT, Secrets

words = st.text("abc", min_size=1, max_size=5)


@settings(derandomize=True, max_examples=400, deadline=None)
@given(st.lists(words, max_size=3), st.lists(words, max_size=8))
def test_masking_does_not_depend_on_where_chunks_break(values, chunks):
    secrets, out, held = Secrets(values), "", ""
    for chunk in chunks:
        ready, held = secrets.split(held + chunk)
        out += ready
    assert out + secrets.mask(held) == secrets.mask("".join(chunks))


def test_secrets_are_masked_at_any_depth_but_the_vocabulary_stays():
    event = {"status": "completed", "input": {"completed": ["a completed b", 3]}, "detail": "\ud800"}
    assert Secrets(["completed\n"]).clean(event) == {
        "status": "completed",
        "input": {"***": ["a *** b", 3]},
        "detail": "?",
    }


def test_five_megabytes_stay_whole_and_more_than_the_limit_is_cut_with_a_mark():
    assert Secrets().clean({"output": "x" * 5_500_000}) == {"output": "x" * 5_500_000}
    cut = Secrets().clean({"output": "x" * (LARGEST_EVENT + 1000), "name": "Bash"})
    assert cut == {"output": "x" * LARGEST_EVENT + "\n[sandboxd cut 1000 more characters]", "name": "Bash"}


def test_a_secret_is_masked_line_by_line_and_inside_json():
    key = "{\n  first-line-of-the-key\n  second-line-of-the-key\n}"
    secrets = Secrets([key, 'pass"word'])
    assert secrets.mask("1 {\r\n2 first-line-of-the-key\r\n3 second-line-of-the-key") == "1 {\r\n2 ***\r\n3 ***"
    assert secrets.mask(json.dumps([key, 'pass"word'])) == '["***", "***"]'


@pytest.mark.parametrize("token", [Signer("key").sign("thread", "th-9b5a5c1c318f53"), "sbx_user_" + "0a" * 24])
def test_a_token_is_masked_wherever_a_chunk_ends_after_its_prefix(token):
    secrets, text = Secrets(), f"http://thread:{token}@host"
    for cut in range(text.index("sbx_") + 4, len(text)):
        first, held = secrets.split(text[:cut])
        assert (first + secrets.split(held + text[cut:])[0]) == "http://thread:***@host"
