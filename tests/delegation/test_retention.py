import sqlite3

from tests.support.server import eventually


def test_retention_removes_only_archived_trees_with_their_logs_and_saved_work(start_server):
    server = start_server()
    kept = server.run("sandboxd thread spawn --provider shell --prompt true")
    server.archive(server.children(kept)[0])
    old = server.run("echo work > file; sandboxd thread spawn --provider shell --prompt true")
    server.archive(old)
    server.terminate()
    server.config["limits"] = {"retention_days": 1 / 86400}
    server.start()

    database = sqlite3.connect(server.data_dir / "sandboxd.db")
    eventually(lambda: database.execute("SELECT count(*) FROM sandboxes").fetchone() == (1,))
    assert server.refused("GET", f"/threads/{old['id']}")["status"] == 404
    assert database.execute("SELECT count(DISTINCT thread_id) FROM events").fetchone() == (2,)
    assert database.execute("SELECT count(*) FROM blob_parts").fetchone() == (0,)
    assert [child["status"] for child in server.children(kept)] == ["archived"]
