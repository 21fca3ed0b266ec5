"""Credentials for Kubernetes and its passing errors, against a stub of its API."""

import json

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from sandboxd.config.kubernetes import KubernetesConfig
from sandboxd.runtimes.kubernetes.api import ApiRefused, KubernetesApi


def write_kubeconfig(path, url, token):
    parts = {"cluster": {"server": url}, "user": {"token": token}, "context": {"cluster": "a", "user": "a"}}
    lists = {f"{kind}s": [{"name": "a", kind: part}] for kind, part in parts.items()}
    path.write_text(json.dumps({"current-context": "a", **lists}))


@pytest.mark.parametrize("status", [429, 500, 503])
async def test_a_look_at_a_pod_outlasts_a_passing_error(tmp_path, status):
    statuses, path = [200, status], tmp_path / "kubeconfig"

    async def answer(request):
        return web.json_response({"kind": "Pod"}, status=statuses.pop())

    async with RawTestServer(answer) as cluster:
        write_kubeconfig(path, str(cluster.make_url("")), "token")
        api = KubernetesApi(KubernetesConfig(kubeconfig=path))
        assert (await api.get("pods/a"), statuses) == ({"kind": "Pod"}, [])
        await api.close()


async def test_a_refused_token_is_read_again_once(tmp_path):
    good, path = "first", tmp_path / "kubeconfig"

    async def answer(request):
        return web.json_response({}, status=200 if request.headers["Authorization"] == f"Bearer {good}" else 401)

    async with RawTestServer(answer) as cluster:
        url, api = str(cluster.make_url("")), KubernetesApi(KubernetesConfig(kubeconfig=path))
        write_kubeconfig(path, url, good)
        assert await api.get("pods") == {}
        write_kubeconfig(path, url, good := "second")
        api._loaded_at -= 60
        assert await api.get("pods") == {}
        good = "never given"
        with pytest.raises(ApiRefused):
            await api.get("pods")
        await api.close()
