"""The default image, and the command that builds images."""

import os
import subprocess
import uuid

import pytest

from sandboxd import images
from sandboxd.errors import Problem
from tests.support.server import SANDBOXD

TOOLS = "claude codex pi node npm corepack python pip uv git git-lfs curl rg fd jq ps gcc g++ make"


def test_the_default_image_has_its_tools_and_nothing_of_the_build(docker_client, sandbox_image):
    script = f"""
        for tool in {TOOLS}; do $tool --version >/dev/null 2>&1; done
        python3 -m venv --without-pip /tmp/venv
        test ! -e /build
        test -z "$(ls /usr/local/share/ca-certificates)"
        echo $(id -u) $(node -p 'process.versions.node.split(".")[0]') $(realpath /workspace) $(npm prefix --global)
    """
    options = {"read_only": True, "network_mode": "none", "volumes": ["/sandbox"]}
    container = docker_client.containers.run(sandbox_image, ["sh", "-ec", script], detach=True, **options)
    try:
        assert container.wait()["StatusCode"] == 0, container.logs()
        assert container.logs().split() == [b"1000", b"22", b"/sandbox/workspace", b"/sandbox/local"]
    finally:
        container.remove(v=True, force=True)
    steps = [layer["CreatedBy"] for layer in docker_client.images.get(sandbox_image).history()]
    assert not any("settings" in step for step in steps)


@pytest.fixture
def tag(docker_client):
    yield (name := f"sandboxd-test:{uuid.uuid4().hex[:8]}")
    for image in docker_client.images.list(name):
        image.remove()


def test_a_build_gets_the_machines_settings_and_is_not_repeated(sandbox_image, tag, monkeypatch, tmp_path):
    steps = ["COPY settings /build/settings", "RUN cat /build/settings/npmrc /build/settings/ca.pem"]
    dockerfile = "\n".join(["ARG BASE_IMAGE", "FROM ${BASE_IMAGE} AS base", "USER root", *steps])
    monkeypatch.setattr(images, "_sources", lambda name: {name: dockerfile.encode()})
    (npmrc := tmp_path / "npmrc").write_bytes(b"\xef\xbb\xbfregistry=https://npm.example.test/\r\nprefix=/home/me\r\n")
    (bundle := tmp_path / "ca.pem").write_text(f"authority {tag}\n")
    monkeypatch.setenv("NPM_CONFIG_USERCONFIG", str(npmrc))
    lines = []
    options = {"tag": tag, "arguments": {"BASE_IMAGE": sandbox_image}, "ca_bundle": bundle, "progress": lines.append}
    assert images.build("base", **options)
    said = "\n".join(lines)
    assert "registry=https://npm.example.test/" in said and f"authority {tag}" in said and "/home/me" not in said
    assert not images.build("base", **options)

    dockerfile += "\nRUN echo no such package && false"
    with pytest.raises(Problem, match="no such package"):
        images.build("base", **options)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [(["gemini"], "choose from default"), ([], "does not answer"), (["--build-arg", "X"], "NAME=VALUE")],
)
def test_bad_input_and_a_dead_engine_name_the_fix(tmp_path, arguments, words):
    env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "DOCKER_HOST": f"unix://{tmp_path}/none"}
    result = subprocess.run([SANDBOXD, "images", "build", *arguments], env=env, capture_output=True, text=True)
    assert result.returncode and words in result.stderr and "Traceback" not in result.stderr
