"""Finding threads by their words and their age."""

import json

from hypothesis import given
from hypothesis import strategies as st

from sandboxd.rules import search_terms
from tests.support.server import eventually
from tests.support.users import person


def output(text, stream="assistant"):
    return {"type": "output", "stream": stream, "text": text}


@given(st.lists(st.text("ab Éß_-字\n", max_size=6), max_size=20), st.integers(0, 20))
def test_terms_do_not_depend_on_where_the_stream_or_the_reading_was_cut(pieces, cut):
    log = [*map(output, pieces), {"type": "turn.settled", "detail": None}]
    terms = search_terms.extended(search_terms.extended("", [], log[:cut]), log[:cut], log[cut:])
    assert sorted(terms.split()) == sorted(search_terms.words("".join(pieces)))


def test_search_finds_all_words_in_any_turn_and_only_what_the_caller_may_read(start_server, database_env):
    server = start_server(env=database_env)

    def found(api=server, **query):
        return [thread["id"] for thread in api.get("/threads", **query)["items"]]

    first = server.run("printf 'Größe: parse_%s 限流' config", title="billing")
    beside = {"sandbox_id": first["sandbox_id"]}
    server.tell(first, "echo later-$((6 * 7))")
    server.wait(first)
    running = server.spawn("echo GRÖSSE still$((1 + 1)); sleep 600", **beside)
    eventually(lambda: found(search="still2") == [running["id"]])
    assert found(search="grösse") == [running["id"], first["id"]]
    for words in ("parse_config", "42 Billing größe", "限流", """ "later" & 'config' * """):
        assert found(search=words) == [first["id"]], words
    assert found(search="grösse absent") == found(search="stil") == []
    assert found(search="grösse", since=running["created_at"]) == [running["id"]]
    assert found(search="grösse", until=running["created_at"]) == [first["id"]]
    assert server.refused("GET", "/threads?search=***")["code"] == "search"

    for role in ("member", "operator"):
        assert found(person(server, role), search="grösse") == []
    assert len(found(person(server, "operator", reads_transcripts=True), search="grösse")) == 2

    server.archive(first)
    listed = server.cli("thread", "list", "--search", "billing", "--since", "1h", "--json")
    assert [thread["id"] for thread in json.loads(listed.stdout)] == [first["id"]]
    assert "CREATED" in server.cli("thread", "list").stdout
    server.delete(f"/threads/{first['id']}")
    assert found(search="billing") == []
