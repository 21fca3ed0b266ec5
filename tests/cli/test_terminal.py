import unicodedata

from hypothesis import given, settings
from hypothesis import strategies as st

from sandboxd.cli.output import terminal

PIECES = st.lists(st.sampled_from(["\x1b", "[", "]", "0;", "31m", "\x07", "\x9b", "\r", "\n", "\\", "é"]) | st.text())


@settings(derandomize=True, max_examples=200, deadline=None)
@given(PIECES)
def test_no_control_character_survives(pieces):
    text = "".join(pieces)
    assert {c for c in terminal.clean(text) if unicodedata.category(c) == "Cc"} <= {"\n", "\t"}
    assert not any(unicodedata.category(c) == "Cc" for c in terminal.line(text))


def test_whole_sequences_go_and_the_words_stay():
    text = "\x1b[31mred\x1b[0m \x1b]52;c;aGk=\x07€\tend\r\n50%\r100%"
    assert terminal.clean(text) == "red €\tend\n50%\n100%"
