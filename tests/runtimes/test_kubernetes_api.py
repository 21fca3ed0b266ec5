"""Credentials for Kubernetes, against a stub of its API."""

import json

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from sandboxd.config.kubernetes import KubernetesConfig
from sandboxd.runtimes.kubernetes.api import Api, Refused


async def test_a_refused_token_is_read_again_once(tmp_path):
    good, path = "first", tmp_path / "kubeconfig"

    async def answer(request):
        return web.json_response({}, status=200 if request.headers["Authorization"] == f"Bearer {good}" else 401)

    def sign_in(token):
        parts = {"cluster": {"server": url}, "user": {"token": token}, "context": {"cluster": "a", "user": "a"}}
        lists = {f"{kind}s": [{"name": "a", kind: part}] for kind, part in parts.items()}
        path.write_text(json.dumps({"current-context": "a", **lists}))

    async with RawTestServer(answer) as cluster:
        url, api = str(cluster.make_url("")), Api(KubernetesConfig(kubeconfig=path))
        sign_in(good)
        assert await api.get("pods") == {}
        sign_in(good := "second")
        api._loaded_at -= 60
        assert await api.get("pods") == {}
        good = "never given"
        with pytest.raises(Refused):
            await api.get("pods")
        await api.close()
