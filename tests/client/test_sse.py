import json
from itertools import pairwise

from hypothesis import given, settings
from hypothesis import strategies as st

from sandboxd.client.sse import Decoder


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.text(), max_size=5), st.sampled_from(["\n", "\r\n"]), st.data())
def test_events_survive_any_chunking_and_a_cut_event_is_not_counted(texts, end, data):
    frames = [
        f": ping{end}{end}id: {seq}{end}event: x{end}data: {json.dumps(text, ensure_ascii=False)}{end}{end}"
        for seq, text in enumerate(texts, 1)
    ]
    wire = ("".join(frames) + f'id: 99{end}data: "cut"{end}').encode()
    cuts = [0, *sorted(data.draw(st.lists(st.integers(0, len(wire))))), len(wire)]
    decoder = Decoder()
    assert [event for a, b in pairwise(cuts) for event in decoder.feed(wire[a:b])] == texts
    assert decoder.last_id == (str(len(texts)) if texts else None)
