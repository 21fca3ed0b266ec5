"""Files that go with a message, and images that tools return."""

import base64
import json
import os
import random

import pytest
from mcp import Client as McpClient
from mcp.client.streamable_http import streamable_http_client
from mcp.shared._httpx_utils import create_mcp_http_client

from sandboxd.client import Client
from sandboxd.errors import TooLarge
from sandboxd.scripted import PNG, Fail, Look, Run, Say, script
from tests.support.server import eventually
from tests.support.users import person

PAGE = b"\xef\xbb\xbf<script>alert(1)</script>\r\n\0"


def attached(name, content):
    return {"name": name, "data": base64.b64encode(content).decode()}


def paths_in(text):
    return text.rpartition("outside the repository:\n")[2].splitlines()


@pytest.mark.parametrize("provider", ["claude", "codex", "pi"])
def test_an_image_reaches_the_model_and_a_tools_image_is_kept(server, model, tmp_path, provider):
    (tmp_path / "a shot.png").write_bytes(PNG)
    (tmp_path / "notes.txt").write_text("the file's own words")
    files = ["--attach", "a shot.png", "--attach", "notes.txt"]
    prompt = script(Say("seen"))
    spawned = server.cli("thread", "spawn", "--provider", provider, "--prompt", prompt, *files, cwd=tmp_path)
    thread = server.wait(spawned.stdout.strip())
    assert model.requests[-1].images == 1
    image, notes = paths_in(model.requests[-1].text)[:2]
    assert (os.path.basename(image), os.path.basename(notes)) == ("a shot.png", "notes.txt")

    stall = os.urandom(4).hex()
    server.tell(thread, script(Run(f"cat {notes}; ls -A"), Look(image), Say("looked", stall=stall)))
    model.wait_stalled(stall)
    assert server.events(thread, "tool.finished")[0]["output"].strip() == "the file's own words"
    assert server.cli("thread", "tell", thread["id"], "one more", *files[:2], cwd=tmp_path).returncode == 0
    model.release(stall)
    server.wait(thread)
    assert "one more" in model.requests[-1].text and model.requests[-1].images == 3

    (kept,) = server.events(thread, "tool.image")
    name = kept["attachment"]["name"]
    log = server.cli("thread", "logs", thread["id"]).stdout
    assert f"sandboxd thread attachments {thread['id']} {name}" in log and "[attached: notes.txt]" in log
    assert server.cli("thread", "attachments", thread["id"], name, cwd=tmp_path).returncode == 0
    assert (tmp_path / name).read_bytes().startswith(b"\x89PNG")
    assert "exists" in server.cli("thread", "attachments", thread["id"], "notes.txt", cwd=tmp_path).stderr
    server.archive(thread)


def test_the_next_model_of_a_pool_is_shown_the_images_of_earlier_turns(server, model):
    pool = ["claude:claude-sonnet-4-6", "codex:gpt-6.2-sol"]
    user = person(server)  # A failure cools the model for its user.
    thread = user.run("look", provider=None, pool=pool, attachments=[attached("a.png", PNG)])
    model.rules.append(lambda request: Fail(401) if request.harness == "claude" else Say("taken over"))
    user.post(f"/threads/{thread['id']}/messages", text="and this", attachments=[attached("b.png", PNG)])
    assert user.output(user.wait(thread))["text"] == "taken over"
    assert model.requests[-1].images == 2 and "/a.png" in model.requests[-1].text
    user.archive(thread)


def test_a_parent_attaches_a_file_for_its_child(server):
    child = """sandboxd thread spawn --provider shell --attach plan --wait --prompt 'cat "$SANDBOXD_ATTACHMENTS"'"""
    thread = server.run(f"echo the plan > plan; {child} 2>/dev/null")
    assert thread["text"] == "the plan\n"
    server.archive(thread)


def test_a_fork_keeps_the_files_of_its_turns_when_its_origin_is_deleted(server):
    origin = server.run('echo "$SANDBOXD_ATTACHMENTS"', attachments=[attached("first", b"one")])
    server.post(f"/threads/{origin['id']}/messages", text="true", attachments=[attached("later", b"two")])
    server.wait(origin)
    fork = server.post(f"/threads/{origin['id']}/fork", turn=1)
    server.archive(origin)
    server.delete(f"/threads/{origin['id']}")
    assert [each["name"] for each in server.get(f"/threads/{fork['id']}/attachments")["items"]] == ["first"]
    server.tell(fork, f"cat {origin['text']}")
    assert server.output(server.wait(fork))["text"] == "one"
    server.archive(fork)


def test_a_file_is_served_as_data_and_only_to_those_who_may_read_its_thread(server):
    name = 'é"; x=.png'
    thread = server.run("true", attachments=[attached(name, PAGE), attached("empty", b"")])
    empty, page = server.get(f"/threads/{thread['id']}/attachments")["items"]
    path = f"/threads/{thread['id']}/attachments/{page['id']}"
    response = server.http.get(path)
    assert (
        response.content == PAGE
        and Client(server.url, server.token).thread(thread["id"]).attachment(empty["id"]) == b""
    )
    assert response.headers["content-type"] == "application/octet-stream"
    assert response.headers["content-disposition"] == "attachment; filename*=UTF-8''%C3%A9%22%3B%20x%3D.png"
    assert response.headers["x-content-type-options"] == "nosniff"
    stranger = person(server)
    theirs = stranger.post("/threads", provider="external")
    assert stranger.http.get(path).status_code == 404
    assert stranger.http.get(path.replace(thread["id"], theirs["id"])).status_code == 404
    server.archive(thread)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ([attached("../up", b"")], "cannot name an attachment"),
        ([attached("..", b"")], "cannot name an attachment"),
        ([attached("é" * 128, b"")], "at most 255 bytes"),
        ([{"name": "a", "data": "no base64!"}], "is not base64"),
        ([attached("a", b"")] * 21, "at most 20"),
        ([attached("a", bytes(2**20 + 1))] * 2, "limits.attachments"),
    ],
)
def test_a_bad_attachment_is_refused(server, files, cause):
    refusal = server.refused("POST", "/threads", provider="shell", prompt="true", attachments=files)
    assert cause in json.dumps(refusal)


def test_attachments_need_a_message_and_a_readable_file(server, tmp_path):
    assert (
        server.refused("POST", "/threads", provider="shell", attachments=[attached("a", b"")])["code"] == "attachment"
    )
    refused = server.cli("thread", "spawn", "--provider", "shell", "--prompt", "true", "--attach", tmp_path)
    assert f"cannot attach {tmp_path}: Is a directory" in refused.stderr
    with pytest.raises(TooLarge):
        Client(server.url, server.token).spawn("true", provider="shell", attach=[("big", bytes(3 * 2**20))])


async def test_mcp_takes_contents_shows_images_and_reads_none_of_the_servers_files(server):
    http = create_mcp_http_client(headers={"Authorization": f"Bearer {server.token}"})
    url = f"{server.url}/v1/mcp?root={os.urandom(4).hex()}"
    async with http, McpClient(streamable_http_client(url, http_client=http)) as client:
        task = {"provider": "shell", "prompt": "true"}
        refused = await client.call_tool("spawn", task | {"attach": [str(server.directory / "config.toml")]})
        assert refused.is_error and "cannot see your files" in refused.content[0].text
        files = [attached("a.png", PNG), {"name": "b.txt", "text": "words"}]
        child = (await client.call_tool("spawn", task | {"attach": files})).structured_content["thread"]["id"]
        image, text = [await client.call_tool("attachment", {"id": child, "name": each["name"]}) for each in files]
    assert (base64.b64decode(image.content[0].data), text.content[0].text) == (PNG, "words")
    server.archive(child)


def test_attachments_outlive_the_volume_count_as_storage_and_go_with_their_tree(start_server, database_env):
    sandbox = {"sleep_after_seconds": 0.2, "release_after_seconds": 0.2}
    server = start_server({"sandbox": sandbox}, database_env)
    user, content = person(server), random.Random(0).randbytes(3 * 2**20)
    thread = user.run('echo "$SANDBOXD_ATTACHMENTS"', attachments=[attached("data.bin", content)])
    eventually(lambda: not server.volumes(thread["sandbox_id"]), 120, "the volume's release")
    user.tell(thread, f"wc -c < {thread['text']}")
    assert int(user.output(user.wait(thread))["text"]) == len(content)
    user.archive(thread)

    server.call("PATCH", "/quotas", json={"user": user.name, "storage_bytes": 2 * 2**20})
    external = {"provider": "external"}
    eventually(lambda: user.http.post("/threads", json=external).json().get("code") == "storage", what="the refusal")
    user.delete(f"/threads/{thread['id']}")
    assert user.http.post("/threads", json=external).is_success
