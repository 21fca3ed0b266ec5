"""Secrets and tokens in what agents run and print."""

from sandboxd.scripted import Run, Say, script

HARNESSES = ("claude", "codex", "pi")


def test_a_live_harness_gets_a_changed_secret_and_loses_a_removed_one(server, session_model, repo):
    path = f"/projects/{server.post('/projects', repo=str(repo), name='rotation')['id']}"
    for name in ("CHANGED", "REMOVED"):
        server.call("PUT", f"{path}/secrets/{name}", json={"value": "ten-chars!"})
    box = server.post("/sandboxes", project="rotation")["id"]
    measure = Run('echo "lengths $(printf %s "$CHANGED" | wc -c) $(printf %s "$REMOVED" | wc -c)"')
    threads = [server.spawn(script(measure, Say(f"First of {name}.")), name, sandbox_id=box) for name in HARNESSES]

    def assert_lengths(expected):
        for thread in threads:
            assert server.wait(thread)["status"] == "completed"
            assert f"lengths {expected}" in server.events(thread, "tool.finished")[-1]["output"], thread["provider"]

    assert_lengths("10 10")
    server.call("PUT", f"{path}/secrets/CHANGED", json={"value": "twelve-chars"})
    server.delete(f"{path}/secrets/REMOVED")
    for thread in threads:
        server.tell(thread, f"Again, {thread['id']}. {script(measure, Say('Second.'))}")
    assert_lengths("12 0")
    for thread in threads:
        history = session_model.wait(f"Again, {thread['id']}.").messages
        assert any(m.role == "assistant" and f"First of {thread['provider']}." in m.text for m in history)
        server.archive(thread)
    server.delete(f"/sandboxes/{box}", force=True)
    server.delete(path)


def test_a_token_is_masked_when_it_is_written_in_pieces(server):
    head, tail = 'printf %s "$SANDBOXD_TOKEN" | head -c', 'printf "%s\\n" "$SANDBOXD_TOKEN" | tail -c'
    thread = server.run(f"{head} 2; sleep 0.2; {tail} +3; {head} 40; sleep 0.2; {tail} +41 >&2")
    server.archive(thread)
    assert thread["text"].replace("***", "") == "\n\n"
