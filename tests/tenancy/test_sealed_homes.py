"""A secret in a harness's own files does not reach the database with them."""

import gzip
import sqlite3
from contextlib import closing

import pytest

VALUE = "npm-0123456789-at-home"


def test_homes_are_encrypted_and_a_lost_key_blocks_no_work(start_server, repo):
    server = start_server()
    server.post("/projects", repo=str(repo), name="shop")
    server.call("PUT", "/projects/shop/secrets/NPM_TOKEN", json={"value": VALUE})
    said = "env > /sandbox/homes/$SANDBOXD_THREAD_ID/state/pi-session.jsonl"  # Where a conversation would be.
    thread = server.run(
        f"{said}; env > ~/seen; head -c 3000000 /dev/urandom > ~/large; echo kept > work", project="shop"
    )
    sums = server.exec(thread, "cksum ~/large")["stdout"]

    def rebuilt(command):
        server.tell(thread, command)
        return server.output(server.wait(thread))["text"]

    server.delete(f"/sandboxes/{thread['sandbox_id']}")
    query = "SELECT data FROM blob_parts JOIN sandboxes ON saved_homes = blob_id ORDER BY number"
    with closing(sqlite3.connect(f"file:{server.data_dir}/sandboxd.db?mode=ro", uri=True)) as database:
        stored = b"".join(data for (data,) in database.execute(query))
        ((checkpoint,),) = database.execute(
            "SELECT data FROM blob_parts JOIN checkpoint_pieces USING (blob_id) WHERE thread_id <> ''"
        )
    assert len(checkpoint) > len(VALUE) and VALUE.encode() not in checkpoint
    assert len(stored) > 3_000_000 and VALUE.encode() not in stored
    with pytest.raises(gzip.BadGzipFile):
        gzip.decompress(stored)
    assert rebuilt("grep NPM_TOKEN ~/seen; cksum ~/large") == f"NPM_TOKEN=***\n{sums}"

    server.delete(f"/sandboxes/{thread['sandbox_id']}")
    (server.data_dir / "secrets.key").write_text("another key")
    server.call("PUT", "/projects/shop/secrets/NPM_TOKEN", json={"value": VALUE})
    assert rebuilt("cat work; test -e ~/seen || echo gone") == "kept\ngone\n"
