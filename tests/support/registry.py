"""A real image registry on loopback, from which the engine pulls without TLS."""

import json
import re
import shutil
import subprocess
import uuid

import httpx
import pytest

from tests.support.docker import free_port, until_it_works

USER, PASSWORD = "reader", "open-sesame"
_HTPASSWD = "reader:$2b$04$yQ0HezNOij176J0PNl8R1eTkdARouhGCPd4u9KEvI1MFKGh4NsnGe\n"


class Registry:
    """If `private`, it answers only to `login`."""

    def __init__(self, client, folder, private):
        self.client, self._names = client, []
        self.host = f"127.0.0.1:{free_port()}"
        self.login = {"username": USER, "password": PASSWORD}
        config = {
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": str(folder / "data")}},
            "http": {"addr": self.host},
        }
        if private:
            (folder / "htpasswd").write_text(_HTPASSWD)
            config["auth"] = {"htpasswd": {"realm": "test", "path": str(folder / "htpasswd")}}
        (folder / "config.yml").write_text(json.dumps(config))
        program = shutil.which("docker-registry") or pytest.fail("no docker-registry; run `make setup`", pytrace=False)
        with (folder / "log").open("wb") as log:
            self._process = subprocess.Popen([program, "serve", folder / "config.yml"], stdout=log, stderr=log)

    def __enter__(self):
        until_it_works(lambda: httpx.get(f"http://{self.host}/v2/", trust_env=False))
        return self

    def push(self, image):
        """Publish one of the engine's images, and return a name for it that the engine does not have."""
        repository = f"{self.host}/{uuid.uuid4().hex[:12]}"
        self.client.api.tag(image, repository, "1")
        reports = self.client.api.push(repository, "1", stream=True, decode=True, auth_config=self.login)
        errors = [report for report in reports if "error" in report]
        self.client.api.remove_image(f"{repository}:1")
        assert not errors
        self._names.append(f"{repository}:1")
        return self._names[-1]

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()
        for image in self.client.api.images() if self._names else ():
            names = [*(image["RepoTags"] or ()), *(image["RepoDigests"] or ())]
            # A repository's image is also held as sandboxd-public:HOST-PORT-NAME.
            if ours := [name for name in names if re.search(self.host.replace(":", "[:-]") + "[/-]", name)]:
                subprocess.run(["docker", "rmi", *ours], capture_output=True)


@pytest.fixture(scope="session")
def registry(docker_client, tmp_path_factory):
    with Registry(docker_client, tmp_path_factory.mktemp("registry"), private=False) as started:
        yield started
