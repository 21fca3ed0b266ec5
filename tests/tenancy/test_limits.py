"""The refusals of docs/limits.md that no other area tests."""

import json
import subprocess

import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from sandboxd.agents import Layer, Roster, SnapshotFiles
from sandboxd.config.egress import EgressConfig
from sandboxd.config.github import GitHubConfig
from sandboxd.errors import Invalid, TooLarge
from sandboxd.workspaces import Workspaces
from sandboxd.workspaces.publish import pushing

GIT_REQUESTS = """
url=$(git ls-remote --get-url origin)
answer='-s -o /dev/null -w %{http_code},'
head -c 17000000 /dev/zero | curl $answer --data-binary @- $url/git-upload-pack
curl $answer -X PUT $url/info/lfs/objects/$(printf %064d 0)/6000000000
"""


def test_waiting_messages_and_pool_entries(start_server):
    server = start_server({"limits": {"waiting_messages": 2}})
    root = server.spawn(provider="external")
    for _ in range(2):
        server.tell(root, "unread")
    assert server.refused("POST", f"/threads/{root['id']}/messages", text="more")["code"] == "too_many_messages"
    assert "at most 20" in server.refused("PUT", "/settings/pool", value=[f"pi:{n}" for n in range(21)])["detail"]


def test_git_requests_and_lfs_objects(server, repo):
    project = server.post("/projects", repo=str(repo), name="git-limits", push=True)
    thread = server.run(GIT_REQUESTS, project=project["id"])
    server.archive(thread)
    server.delete(f"/projects/{project['id']}")
    assert thread["text"] == "413,413,"


async def test_a_push_and_a_folder_of_agents(repo, tmp_path):
    async def pack():
        argv = ["git", "-C", repo, "pack-objects", "--all", "--stdout"]
        yield subprocess.run(argv, input=b"", capture_output=True, check=True).stdout

    workspaces = Workspaces(GitHubConfig(), tmp_path / "mirrors", EgressConfig())
    try:
        with pytest.raises(TooLarge, match="more than 500 files"):
            await workspaces.read_folder(repo.as_uri(), "many", 1000)
        subprocess.run(["git", "init", "-q", "--bare", tmp_path / "empty"], check=True)
        with pytest.raises(Invalid, match="exceeds maximum allowed size"):
            await pushing.take_pack(workspaces.git, tmp_path / "empty", pack(), 100)
    finally:
        await workspaces.close()


def test_a_skill():
    files = {
        "dba.md": b"---\ndescription: Tunes queries\nskills: [sql]\n---\nTune.\n",
        "skills/sql/SKILL.md": b"Use it.",
    }
    files |= {f"skills/sql/part{number}.md": b"x" * 2_000_000 for number in range(5)}
    roster = Roster([Layer("global", SnapshotFiles(files, "global/"))])
    with pytest.raises(Invalid, match="larger than 8 MiB"):
        roster.skills(roster.get("dba"))


def test_views_on_one_console_socket(server):
    root = server.spawn(provider="external")
    headers = {"Authorization": f"Bearer {server.token}"}
    with connect(f"ws://127.0.0.1:{server.port}/console/feeds", additional_headers=headers, proxy=None) as socket:
        for number in range(201):
            socket.send(json.dumps({"id": number, "feed": "log", "thread": root["id"]}))
        with pytest.raises(ConnectionClosed):
            for _ in range(210):
                socket.recv(30)
    server.archive(root)
