import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sandboxd.api.markdown import render

TAGS = {"p", "a", "span", "em", "strong", "s", "code", "pre", "br", "hr", "ul", "ol", "li", "blockquote"}
TAGS |= {"table", "thead", "tbody", "tr", "th", "td", *(f"h{level}" for level in range(1, 7))}
PIECES = [
    *"*_`[]()<>!#|-\n :",
    "~~",
    "```",
    "1. ",
    "x",
    "javascript:a",
    "data:a",
    "https://example.test",
    "<b>",
    "&#106;",
]


def elements(nodes):
    for node in nodes:
        if not isinstance(node, str):
            yield node
            yield from elements(node[2:])


@given(st.lists(st.sampled_from(PIECES), max_size=40).map("".join))
def test_only_known_tags_and_web_links_come_out(text):
    for tag, attributes, *_ in elements(render(text)):
        assert tag in TAGS and attributes.keys() <= {"href", "start", "align"}
        assert attributes.get("href", "https://").startswith(("https://", "http://", "mailto:"))


@pytest.mark.parametrize(
    ("text", "inline"),
    [
        ("<b>x</b>", ["<b>x</b>"]),
        ("[x](https://example.test)", [["a", {"href": "https://example.test"}, "x"]]),
        ("[x](/console/#ticket=a)", [["span", {}, "x"]]),
        ("[x](//example.test)", [["span", {}, "x"]]),
        ("![x](https://example.test/a.png)", [["a", {"href": "https://example.test/a.png"}, "[image: x]"]]),
        ("![x](data:image/png;base64,AA)", [["span", {}, "[image: x]"]]),
    ],
)
def test_html_is_text_and_an_image_is_at_most_a_link(text, inline):
    assert render(text) == [["p", {}, *inline]]


def test_deep_nesting_keeps_its_text():
    assert '"deep"' in json.dumps(render("*" * 5000 + "deep" + "*" * 5000))
