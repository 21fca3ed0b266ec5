"""An agent looks at its own web app, in the `browser` image."""

import pytest

from sandboxd import images
from sandboxd.client import Client
from sandboxd.scripted import Mcp, Run, Say, script
from tests.gateway.index import HOST, Index
from tests.support.docker import find_image
from tests.support.model import KEY_ENV, upstreams

pytestmark = pytest.mark.browser

APP = """
echo '<body style="background: teal"><h1>My shop</h1>' > index.html
setsid python3 -m http.server 8000 --bind 127.0.0.1 >/tmp/app.log 2>&1 &
until curl -s localhost:8000 >/dev/null; do sleep 0.1; done
"""


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    with Index(tmp_path_factory.mktemp("index")) as index:
        yield index


@pytest.fixture(scope="module")
def server(start_module_server, docker_client, session_model, index):
    image = find_image(docker_client, images.default_tag("browser"))
    egress = {"hosts": {HOST: "127.0.0.1"}, "allow_private": [HOST]}
    config = {"upstreams": upstreams(session_model), "sandbox": {"image": image, "spares": 0}, "egress": egress}
    server = start_module_server(config, KEY_ENV)
    server.post("/projects", name="shop", repo=index.repository("shop.git", {"README": "shop"}), egress=[HOST])
    return server


@pytest.mark.parametrize("provider", ["claude", "codex", "pi"])
def test_a_person_fetches_the_screenshot_that_an_agent_took_of_its_app(server, model, index, provider):
    steps = [
        Run(APP),
        Mcp("browser", "browser_navigate", {"url": "http://localhost:8000"}),
        Mcp("browser", "browser_take_screenshot", {"type": "png", "scale": "css"}),
        Mcp("browser", "browser_evaluate", {"function": "() => document.body.innerText.toUpperCase()"}),
        Mcp("browser", "browser_navigate", {"url": f"{index.urls['http']}/hello.txt"}),
    ]
    thread = server.run(script(*steps, Say("done")), provider=provider, project="shop")
    calls = server.events(thread, "tool.finished")
    assert thread["text"] == "done" and not [call["output"] for call in calls if call["is_error"]]
    assert "MY SHOP" in model.requests[-1].text
    assert "hello.txt" in calls[-1]["output"] and "HTTP status" not in calls[-1]["output"]

    (shot,) = server.events(thread, "tool.image")
    png = Client(server.url, server.token).thread(thread["id"]).attachment(shot["attachment"]["id"])
    assert png[1:4] == b"PNG" and int.from_bytes(png[16:20]) >= 800
    assert [file["path"] for file in server.get(f"/threads/{thread['id']}/diff")["files"]] == ["index.html"]
    server.archive(thread)
