"""Tools find the proxy and the gateway with no set-up."""

import asyncio
import base64

import pytest
import pytest_asyncio

pytestmark = pytest.mark.asyncio(loop_scope="module")


@pytest_asyncio.fixture(loop_scope="module")
async def heads(box):
    """The head of each request that comes out of a tunnel. All are refused."""
    seen = []

    async def refuse(reader, writer):
        seen.append((await reader.readuntil(b"\r\n\r\n")).decode())
        writer.write(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")
        writer.close()

    async with await asyncio.start_server(refuse, "127.0.0.1", 0) as server:
        box.ports = dict.fromkeys(["proxy", "gateway"], server.sockets[0].getsockname()[1])
        yield seen


def login(text):
    return f"Basic {base64.b64encode(text.encode()).decode()}"


@pytest.mark.parametrize(
    "script",
    [
        "curl -s https://packages.example.test",
        "curl -s http://packages.example.test",
        "git ls-remote https://packages.example.test/a.git",
        "pip download --retries 0 -i https://packages.example.test/simple a",
        "npm view --fetch-retries 0 --registry https://packages.example.test a",
        "COREPACK_NPM_REGISTRY=https://packages.example.test corepack install -g pnpm@9.0.0",
        "node -e 'fetch(\"https://packages.example.test\").catch(() => {})'",
    ],
)
async def test_a_tools_first_request_goes_to_the_proxy_as_its_thread(box, heads, script):
    turn = await box.run(script)
    assert "packages.example.test" in heads[0].partition("\r\n")[0]
    assert login(f"thread:token-{turn['thread']}") in heads[0]
    assert "Warning" not in turn["output"]


async def test_set_up_has_a_credential_of_its_own(box, heads):
    script = "curl -s http://packages.example.test; echo ${SANDBOXD_PROXY_TOKEN-gone}"
    assert await box.sh(script, proxy="setup", env={"SANDBOXD_PROXY_TOKEN": "abc"}) == "gone\n"
    assert login("setup:abc") in heads[0]


async def test_an_agents_own_server_is_reached_directly(box, heads):
    script = "python3 -m http.server 8123 & until curl -sf localhost:8123; do sleep .05; done; kill $!"
    assert (await box.run(script))["status"] == "completed"
    assert heads == []


async def test_git_goes_to_the_gateway_under_the_users_name(box, heads):
    git = {"rewrites": [["git@git.example.test:", "https://git.example.test/"]], "name": 'A "B"\n[x]', "email": "a@b"}
    await box.link.call("hello", {**box.hello, "git": git})
    await box.run("git ls-remote git@git.example.test:team/app.git")
    assert heads[0].startswith("GET /git/https/git.example.test/team/app.git/info/refs")
    assert await box.sh("git config user.name") == 'A "B"\n[x]\n'
