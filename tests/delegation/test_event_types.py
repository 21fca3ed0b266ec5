"""The events' types, and what is made from them."""

import json
from string import Formatter
from typing import get_args, get_type_hints

import jsonschema_rs
import pytest
from pydantic import ValidationError

from sandboxd.cli.output import transcript
from sandboxd.config.webhooks import WebhookEvent
from sandboxd.control.event_schema import type_name
from sandboxd.rules.event_types import LogEvent
from sandboxd.telemetry import logs
from sandboxd.telemetry.spans import TRACED_EVENTS
from tests.support.events import checked, whole

FIELDS = {type_name(shape): set(get_type_hints(shape)) for shape in get_args(LogEvent)}
STAMP = {"seq": 1, "at": "2027-01-01T00:00:00.000Z", "turn": 1}


def test_tables_of_names_use_only_types_and_fields_that_exist():
    """These name events in plain strings, which the type checker cannot follow."""
    for type, template in transcript._LINES.items():
        assert {name for _, name, _, _ in Formatter().parse(template) if name} <= FIELDS[type] | {"thread"}
    for type, names in logs._LOGGED.items():
        assert set(names) <= FIELDS[type]
    assert {*TRACED_EVENTS, *get_args(WebhookEvent)} <= set(FIELDS)


@pytest.mark.parametrize("fault", [{"why": 1}, {"why": "x", "wyh": "x"}, {}])
def test_the_check_of_real_logs_finds_a_wrong_an_unknown_and_a_missing_field(fault):
    checked([whole("turn.waiting", **STAMP)])
    with pytest.raises(ValidationError):
        checked([{"type": "turn.waiting", **STAMP, **fault}])


def test_openapi_describes_the_events_of_a_real_log(server):
    lead = server.spawn(provider="external")
    child = server.spawn("echo hello", parent_id=lead["id"])
    server.wait(child)
    document = server.get(f"{server.url}/openapi.json")

    def validator(route, media_type="application/json"):
        schema = document["paths"][f"/v1/threads/{{id}}/{route}"]["get"]["responses"]["200"]["content"][media_type]
        return jsonschema_rs.Draft202012Validator({**schema["schema"], "components": document["components"]})

    stream = validator("events", "text/event-stream")
    for thread in (lead, child):
        validator("log").validate(server.get(f"/threads/{thread['id']}/log"))
        for event in server.events(thread):
            stream.validate(event)
    assert not stream.is_valid({"type": "turn.settled", **STAMP})
    assert all(json.dumps(type) in json.dumps(document["components"]) for type in FIELDS)

    inbox, (notice,) = server.get(f"/threads/{lead['id']}/inbox"), server.events(lead, "notice")
    validator("inbox").validate(inbox)
    assert inbox["items"] == [{"id": notice["message_id"], **notice}]
