"""Where tokens come from and go. The mock of GitHub's two App endpoints hands out tokens that are good at gitea."""

import time
from contextlib import nullcontext
from datetime import UTC, datetime
from types import SimpleNamespace

import jwt
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from aiohttp.test_utils import TestServer as Mock
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from sandboxd.config.egress import EgressConfig
from sandboxd.config.github import GitHubConfig
from sandboxd.errors import Problem
from sandboxd.workspaces import Workspaces
from sandboxd.workspaces.remotes.git_hosts import GitHosts


def new_key(path):
    key = rsa.generate_private_key(65537, 2048)
    form = serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
    path.write_bytes(key.private_bytes(*form))
    return key.public_key()


@pytest.fixture
async def app(gitea, repo, tmp_path):
    state = SimpleNamespace(minted=[], installed=True, lifetime=3600, key=tmp_path / "app.pem")
    public = new_key(state.key)

    @web.middleware
    async def as_the_app(request, handler):
        try:
            claims = jwt.decode(request.headers["Authorization"].removeprefix("Bearer "), public, ["RS256"], issuer="7")
        except jwt.PyJWTError:
            return web.json_response({"message": "A JSON web token could not be decoded"}, status=401)
        assert claims["exp"] <= time.time() + 600
        return await handler(request)

    async def installation(request):
        return web.json_response({"id": 42}, status=200 if state.installed else 404)

    async def mint(request):
        assert await request.json() == {"repositories": [repo.name]}
        state.minted.append(gitea.token(repo.owner.name))
        expires = datetime.fromtimestamp(time.time() + state.lifetime, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        return web.json_response({"token": state.minted[-1], "expires_at": expires}, status=201)

    api = web.Application(middlewares=[as_the_app])
    api.router.add_get(f"/repos/{repo.full_name}/installation", installation)
    api.router.add_post("/app/installations/42/access_tokens", mint)
    async with Mock(api) as mock:
        config = GitHubConfig(url=gitea.url, api_url=str(mock.make_url("")), app_id=7, app_key_file=state.key)
        state.workspaces = Workspaces(config, tmp_path / "mirrors", EgressConfig())
        state.refresh = state.workspaces.mirror(repo.url).refresh
        yield state
        await state.workspaces.close()


async def test_one_token_serves_its_repository_and_no_other_host(app):
    for _ in range(2):
        assert (await app.refresh()).default == "main"
    assert len(app.minted) == 1
    assert await app.workspaces.hosts.token("https://git.example.test/acme/app") is None


async def test_a_token_near_its_end_is_replaced(app, gitea, repo):
    app.lifetime = 60
    await app.refresh()
    for token in app.minted:
        gitea.revoke(repo.owner.name, token)
    assert (await app.refresh()).default == "main"


async def test_a_wrong_key_and_a_missing_installation_are_told_apart(app):
    right = app.key.read_bytes()
    new_key(app.key)
    with pytest.raises(Problem, match=r"401.*app_id"):
        await app.refresh()
    app.key.write_text("not a key")
    with pytest.raises(Problem, match="no RSA private key"):
        await app.refresh()
    app.key.write_bytes(right)
    app.installed = False
    with pytest.raises(Problem, match="refuses access"):
        await app.refresh()
    app.installed = True
    assert (await app.refresh()).default == "main"


async def test_a_token_does_not_follow_a_redirect_to_another_host(tmp_path):
    (tmp_path / "token").write_text("secret")
    sent = {}

    async def answer(request):
        sent.setdefault(request.url.port, set()).add(credential := request.headers.get("Authorization"))
        if credential and request.url.port == home.port:
            return web.Response(status=307, headers={"Location": str(other.make_url(request.path_qs))})
        return web.Response(status=401, headers={"WWW-Authenticate": 'Basic realm="git"'})

    async with RawTestServer(answer) as home, RawTestServer(answer) as other:
        config = GitHubConfig(url=str(home.make_url("")), token_file=tmp_path / "token")
        workspaces = Workspaces(config, tmp_path / "mirrors", EgressConfig())
        with pytest.raises(Problem, match="refuses access"):
            await workspaces.resolve(workspaces.normalize("acme/app"), None)
        await workspaces.close()
        assert any(sent[home.port]) and sent[other.port] == {None}


@pytest.mark.parametrize(
    ("status", "headers", "message", "wait"),
    [
        (403, {"Retry-After": "120"}, "", "120 seconds"),
        (403, {"X-RateLimit-Remaining": "0"}, "API rate limit exceeded", r"(8\d\d|900) seconds"),
        (403, {"X-RateLimit-Remaining": "7"}, "You have exceeded a secondary rate limit", "60 seconds"),
        (429, {}, "", "60 seconds"),
        (403, {"X-RateLimit-Remaining": "7"}, "Resource not accessible by integration", None),
    ],
)
async def test_a_rate_limit_is_named_and_ends_the_calls_until_it_is_over(status, headers, message, wait):
    versions = []

    async def answer(request):
        versions.append(request.headers["X-GitHub-Api-Version"])
        reset = {"X-RateLimit-Reset": str(int(time.time()) + 900)}
        return web.json_response({"message": message}, status=status, headers=headers | reset)

    async with RawTestServer(answer) as github:
        hosts, repo = GitHosts(GitHubConfig(url=str(github.make_url(""))), EgressConfig()), str(github.make_url("/a/b"))
        for expected in (wait, "rate limit"):
            with pytest.raises(Problem, match=expected) if wait else nullcontext():
                await hosts.api(repo, "GET", "/pulls/1")
        await hosts.close()
    assert versions == ["2022-11-28"] * (1 if wait else 2)
