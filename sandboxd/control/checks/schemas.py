"""Checks a JSON Schema when a thread is spawned, and each of that thread's answers against it."""

import asyncio
import json
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from pydantic import JsonValue

from sandboxd.errors import Invalid, TooLarge
from sandboxd.link.session import Unchecked
from sandboxd.rules.trees.checking import Validated
from sandboxd.store import threads
from sandboxd.store.base import Store, Tx

SCHEMA_BYTES = 64 * 1024
ANSWER_CHARACTERS = 2**20
_SECONDS = 20
_CPU_SECONDS = 3
_MEMORY_KIB = 2**20
_PROGRAM = Path(__file__).with_name("validator.py")
# macOS refuses a limit on memory.
_LIMITED = f'ulimit -c 0; ulimit -t {_CPU_SECONDS}; ulimit -v {_MEMORY_KIB}; exec "$@"'

Attempt = tuple[str, int]
"""A thread's id, and the number of one of its attempts."""


async def accept(schema: JsonValue) -> str:
    """The schema as it is stored, or a refusal that says what is wrong with it."""
    # The agent reads this text, so only half of a surrogate pair is written as an escape.
    encoded = json.dumps(schema, separators=(",", ":"), ensure_ascii=False).encode(errors="backslashreplace")
    text = encoded.decode()
    if len(encoded) > SCHEMA_BYTES:
        raise TooLarge("too_large", f"the schema is over {SCHEMA_BYTES} bytes")
    if (validated := await _validate(text, None)).json is None:
        raise Invalid("schema", f"that is not a usable JSON Schema: {validated.faults}")
    return text


async def validate_answers(store: Store, sandbox_id: str, batch: Unchecked) -> dict[Attempt, Validated]:
    """Validate the answers in a runner's batch of events, ahead of the transaction that commits them."""
    reported = batch.get("events")
    ends = {
        (thread, attempt): raw.get("answer")
        for raw in (reported if isinstance(reported, list) else ())
        if isinstance(raw, dict) and raw.get("type") == "turn.ended" and raw.get("status") == "completed"
        if isinstance(thread := raw.get("thread"), str) and isinstance(attempt := raw.get("attempt"), int)
    }
    schemas = await store.read(_schemas_of, sandbox_id, ends) if ends else {}
    return {at: await _validate(schema, str(ends[at] or "")) for at, schema in schemas.items()}


def _schemas_of(tx: Tx, sandbox_id: str, attempts: Iterable[Attempt]) -> dict[Attempt, str]:
    running = {(thread.id, thread.attempt): thread.answer_schema for thread in threads.with_schema_in(tx, sandbox_id)}
    return {attempt: schema for attempt in attempts if (schema := running.get(attempt))}


async def _validate(schema: str, answer: str | None) -> Validated:
    if len(answer or "") > ANSWER_CHARACTERS:
        return Validated(faults=f"it is over {ANSWER_CHARACTERS} characters long")
    pipe, argv = asyncio.subprocess.PIPE, ["/bin/sh", "-c", _LIMITED, "sh", sys.executable, "-P", str(_PROGRAM)]
    process = await asyncio.create_subprocess_exec(*argv, stdin=pipe, stdout=pipe, stderr=asyncio.subprocess.DEVNULL)
    try:
        async with asyncio.timeout(_SECONDS):
            printed, _ = await process.communicate(json.dumps({"schema": schema, "answer": answer}).encode())
        return Validated(**json.loads(printed))
    except (TimeoutError, ValueError):
        return Validated(faults=f"validating it takes over {_CPU_SECONDS} seconds, or too much memory")
    finally:
        with suppress(ProcessLookupError):
            process.kill()
