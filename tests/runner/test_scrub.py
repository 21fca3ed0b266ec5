import json

from hypothesis import given, settings
from hypothesis import strategies as st

from sandboxd.runner.log.masking import OutputMasker
from sandboxd.runner.log.scrub import LARGEST_EVENT, Secrets

MAC, SECRET = "0123456789abcdef0123456789abcdef01234567", "QWERTY-UIOP-ASDF-GHJKL-ZXCV"
TOKENS = [
    f"sbx_thread_th-9b5a5c1c318f53_{MAC}",
    f"sbx_user_{MAC}89abcdef",
    f"sbx_link_sb-9b5a5c1c318f53.0a1b2c3d_{MAC}",
]
words = st.text("abc", min_size=1, max_size=5)
seeded = settings(derandomize=True, max_examples=300, deadline=None)


def shown(values, writes):
    """What goes out for these (stream, text) writes, as (stream, text). A write of None is a flush."""
    secrets, masker, out = Secrets(values), OutputMasker(), []
    for write in [*writes, None]:
        out += masker.write(secrets, *write) if write else masker.flush(secrets)
    return out


def joined(out, stream=None):
    return "".join(text for name, text in out if stream in (None, name))


@st.composite
def pieces(draw):
    """A token or a secret, cut at any points."""
    whole = draw(st.sampled_from([*TOKENS, SECRET]))
    cuts = sorted(draw(st.sets(st.integers(1, 4) | st.integers(1, len(whole) - 1), max_size=6)))
    return [whole[start:end] for start, end in zip([0, *cuts], [*cuts, len(whole)], strict=True)]


@seeded
@given(st.lists(words, max_size=3), st.lists(words, max_size=8))
def test_masking_does_not_depend_on_where_writes_break(values, chunks):
    assert joined(shown(values, [("stdout", chunk) for chunk in chunks])) == Secrets(values).mask("".join(chunks))


@seeded
@given(pieces(), st.sampled_from(["", "note ", "! sbx!"]))
def test_pieces_are_masked_whatever_another_stream_says_between_them(parts, noise):
    writes = [write for part in ["key=", *parts, "\n"] for write in (("stdout", part), ("stderr", noise))]
    out = shown([SECRET], writes)
    assert joined(out, "stdout") == "key=***\n"
    assert joined(out, "stderr") == noise * (len(parts) + 2)


@seeded
@given(pieces(), st.randoms())
def test_pieces_are_masked_across_streams(parts, random):
    out = shown([SECRET], [(random.choice(["stdout", "stderr"]), part) for part in [*parts, "\n"]])
    assert joined(out).replace("***", "") == "\n"


@seeded
@given(pieces(), st.integers(0, 6))
def test_an_event_between_pieces_lets_out_less_than_half(parts, at):
    writes = [("assistant", part) for part in parts]
    before, mask, after = joined(shown([SECRET], [*writes[:at], None, *writes[at:]])).partition("***")
    assert (mask, after) == ("***", "")
    assert MAC[:8] not in before and SECRET[: len(SECRET) // 2] not in before


def test_ordinary_text_is_not_held_back_and_a_token_after_it_is_still_masked():
    secrets, masker = Secrets(), OutputMasker()
    assert masker.write(secrets, "stdout", "Running tests") == [("stdout", "Running tests")]
    assert masker.write(secrets, "stdout", TOKENS[0][1:] + "\n") == [("stdout", "***\n")]


def test_overlapping_secrets_and_one_that_a_tool_cut_are_masked():
    assert Secrets(["one-two", "two-three"]).mask("<one-two-three>") == "<***>"
    for cut, masked in ((f"a {SECRET[:-2]}", "a ***"), (f"{SECRET[2:]} z", "*** z"), (TOKENS[0][:-3], "***")):
        assert Secrets([SECRET]).clean({"output": cut}) == {"output": masked}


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
