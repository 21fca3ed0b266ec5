"""Images that were not built FROM ours: pulled from a real registry, and run from the toolbox."""

import base64
import io
import json
import tarfile
import uuid
from contextlib import suppress

import docker
import pytest

from sandboxd.runtimes.docker.pulls import Layers
from sandboxd.runtimes.toolbox.fill import with_user
from sandboxd.scripted import Run, Say, script
from sandboxd.scripted.demo import make_repository
from tests.runtimes.sites import docker as docker_site
from tests.runtimes.sites.base import failure, new_id, up
from tests.support.model import KEY_ENV, upstreams
from tests.support.registry import PASSWORD, USER, Registry

MACHINE = r"""
set -e
test "$(getent passwd "$(id -u)" | cut -d: -f1,7)" = "$USER:$SHELL"
test "$USER:$(id -gn)" = agent:agent
getent hosts "$(hostname)" localhost >/dev/null
for folder in /tmp /var/tmp /dev/shm "$HOME" /workspace; do rm "$(mktemp -p "$folder")"; done
printf '#!/bin/sh\n' >/tmp/program; chmod +x /tmp/program; /tmp/program
test "$(df -k /dev/shm | awk 'NR == 2 { print $2 }')" -gt 65536
test "$(printf é | wc -m)" = 1
python3 -c 'import ctypes, os, pty, sqlite3, ssl; os.close(pty.openpty()[0])'
for tool in git git-lfs rg fd jq curl node npm ps tar sandboxd; do "$tool" --version >/dev/null; done
for folder in /etc /opt/sandboxd; do if touch $folder/file 2>/dev/null; then exit 1; fi; done
echo as expected
"""


@pytest.fixture
def make_image(docker_client):
    """Gives `make(files, parent=None)`: an image with those files added, where a text is a link's target."""
    names = []

    def make(files, parent=None):
        names.append(name := f"sandboxd-test:{uuid.uuid4().hex[:12]}")
        packed = io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w") as archive:
            for path, content in {**files, "unique": name.encode()}.items():
                entry = tarfile.TarInfo(path)
                if isinstance(content, str):
                    entry.type, entry.linkname = tarfile.SYMTYPE, content
                else:
                    entry.size, entry.mode = len(content), 0o755
                archive.addfile(entry, io.BytesIO(content) if entry.isfile() else None)
        if parent:
            container = docker_client.containers.create(parent, "true", network_mode="none")
            container.put_archive("/", packed.getvalue())
            container.commit(*name.split(":"))
            container.remove()
        else:
            docker_client.api.import_image_from_data(packed.getvalue(), *name.split(":"))
        return name

    yield make
    for name in names:
        with suppress(docker.errors.APIError):
            docker_client.api.remove_image(name)


@pytest.fixture
async def site(sandbox_image):
    async with docker_site.site() as site:
        yield site


@pytest.fixture(scope="module")
def plane(start_module_server, session_model):
    return start_module_server({"upstreams": upstreams(session_model), "sandbox": {"spares": 0}}, KEY_ENV)


def test_a_bare_image_is_pulled_and_runs_every_harness(plane, registry, bare_image, make_image, tmp_path):
    old_git = {
        "usr/local/bin/git": b"#!/bin/sh\necho git version 2.25.1\n",
        "usr/local/bin/jq": b"#!/bin/sh\necho own\n",
    }
    image = registry.push(local := make_image(old_git, bare_image))
    registry.client.api.remove_image(local)  # so that its layer has to be downloaded
    repo = make_repository(tmp_path / "shop")
    assert plane.cli("project", "add", repo, "--name", "bare", "--image", image).returncode == 0

    done = plane.cli("thread", "spawn", "--project", "bare", "--provider", "shell", "--prompt", MACHINE, "--wait")
    assert done.returncode == 0 and "as expected" in done.stdout, done
    assert f"pulling {image}" in done.stderr and f"pulled {image}" in done.stderr
    [first] = plane.get("/threads", project="bare")["items"]
    for provider in ("claude", "codex", "pi"):
        work = script(Run(f"touch {provider} && git add {provider} && git commit -qm {provider}"), Say("Done."))
        thread = plane.run(work, provider=provider, sandbox_id=first["sandbox_id"])
        assert thread["status"] == "completed", thread
    assert plane.exec(first, "git log -3 --format=%s; jq")["stdout"].split() == ["pi", "codex", "claude", "own"]
    assert plane.cli("sandbox", "cp", f"{first['sandbox_id']}:pi", tmp_path / "copy").returncode == 0
    assert (tmp_path / "copy").exists()

    plane.post("/projects", name="typo", repo=repo, image=f"{image}0")
    problem = plane.refused("POST", "/threads", provider="shell", prompt="true", project="typo")
    assert problem["code"] == "missing_image" and "manifest unknown" in problem["detail"]


def test_the_default_image_is_an_ordinary_machine_too(server):
    assert server.run(MACHINE)["text"] == "as expected\n"


async def test_an_image_that_cannot_work_says_why(site, bare_image, make_image, docker_client):
    foreign = make_image({"bin/sh": b""})
    other = "s390x" if docker_client.version()["Arch"] != "s390x" else "amd64"
    unfit = {
        make_image({"app": b""}): "no shell",
        make_image({"etc/alpine-release": b"3.20", "usr/lib/ld-musl-x86_64.so.1": b""}, bare_image): "musl",
        _for_architecture(docker_client, foreign, other): f"it is for {other}",
    }
    for site.image, words in unfit.items():
        error = await failure(up(site, new_id()))
        assert error.code == "bad_image" and words in error.message and site.image in error.message


def _for_architecture(client, image, architecture):
    """Replace an image with one that says that it is for another architecture."""
    changed = io.BytesIO()
    saved = io.BytesIO(b"".join(client.api.get_image(image)))
    with tarfile.open(fileobj=saved) as source, tarfile.open(fileobj=changed, mode="w") as target:
        [manifest] = json.load(source.extractfile("manifest.json"))
        config = json.load(source.extractfile(manifest["Config"])) | {"architecture": architecture}
        files = {layer: source.extractfile(layer).read() for layer in manifest["Layers"]}
        files["config.json"] = json.dumps(config).encode()
        files["manifest.json"] = json.dumps([manifest | {"Config": "config.json"}]).encode()
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            target.addfile(entry, io.BytesIO(content))
    client.api.remove_image(image)
    client.images.load(changed.getvalue())
    return image


async def test_a_thin_layer_goes_once_its_image_has_gone(site, make_image, docker_client):
    def layers(image):
        return docker_client.api.images(filters={"label": f"sandboxd.image={image}"})

    gone, kept = (make_image({"bin/sh": b""}) for _ in range(2))
    for site.image in (gone, kept):
        await failure(up(site, id := new_id()))  # Its shell is an empty file.
        await site.runtime.remove(id)
        assert layers(site.image)
        if site.image == gone:
            docker_client.api.remove_image(gone)
    assert not layers(gone)


async def test_a_private_image_is_pulled_with_the_servers_login_unless_anonymous(
    docker_client, make_image, tmp_path, monkeypatch
):
    lines = []

    async def note(line):
        lines.append(line)

    with Registry(docker_client, tmp_path, private=True) as private:
        image = private.push(make_image({}))
        login = {"auth": base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()}
        (tmp_path / "config.json").write_text(json.dumps({"auths": {private.host: login}}))
        monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
        async with docker_site.site() as site:
            runtime = site.runtime

            async def refused(name):
                for attempt in (runtime.check(name, anonymous=True), runtime.pull(name, note, anonymous=True)):
                    error = await failure(attempt)
                    assert error.code == "missing_image" and "no credential" in error.message

            await refused(image)
            await runtime.pull(image, note)
            held = docker_client.images.get(image)
            assert await runtime.check(image) == held.id
            for name in (image, held.attrs["RepoDigests"][0], make_image({})):
                await refused(name)
    assert lines[-1].startswith(f"pulled {image}")


async def test_a_repository_gets_the_registrys_image_and_moves_no_tag(site, registry, make_image, docker_client):
    async def unheard(line):
        pass

    public, local = (docker_client.images.get(make_image({name: b""})) for name in ("public", "local"))
    local.tag(image := registry.push(public.tags[0]))
    await site.runtime.pull(image, unheard, anonymous=True)
    assert await site.runtime.check(image, anonymous=True) == public.id
    assert await site.runtime.check(image) == local.id


def test_a_pulls_progress_counts_layers_and_bytes():
    layers = Layers()
    for layer, status, detail in [
        ("1", "Pulling from library/golang", None),
        ("a", "Already exists", {}),
        ("b", "Downloading", {"current": 1_000_000, "total": 30_000_000}),
        ("c", "Downloading", {"current": 5_000_000, "total": 70_000_000}),
        ("b", "Download complete", {}),
        ("b", "Extracting", {"current": 1, "total": 30_000_000}),
    ]:
        layers.note({"id": layer, "status": status, "progressDetail": detail})
    assert str(layers) == "1 of 3 layers, 35 of 100 MB"


@pytest.mark.parametrize(
    ("passwd", "name"),
    [
        ("", "agent"),
        ("node:x:1000:100::/home/node:/sbin/nologin\r\n\n", "node"),
        ("agent:x:5:5::/:/bin/sh", "sandboxd"),
    ],
)
def test_the_sandboxs_user_has_one_entry_with_its_home_and_a_shell(passwd, name):
    users, groups = with_user(passwd, "root:x:0:", has_bash=True)
    assert [line for line in users.splitlines() if ":1000:" in line] == [f"{name}:x:1000:1000::/sandbox/home:/bin/bash"]
    assert groups == "root:x:0:\nagent:x:1000:\n"
