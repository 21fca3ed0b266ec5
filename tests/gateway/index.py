"""A package index, an npm registry and a git host in one folder, served over HTTP and HTTPS on loopback."""

import base64
import hashlib
import io
import json
import shutil
import subprocess
import tarfile
import threading
import zipfile
from contextlib import ExitStack
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

from tests.gateway.rig import certificate
from tests.gateway.tools import fetched

HOST = "index.example.test"


class Quiet(SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass


class Index(ExitStack):
    """`urls` has the address for each scheme. The packages are `answer`, for Python and for Node, `uv` and `pnpm`."""

    def __init__(self, folder):
        super().__init__()
        self.root, self.urls = folder / "site", {}
        tls, ca = certificate(folder)
        self.ca = ca.read_text()
        for scheme in ("http", "https"):
            server = self.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), partial(Quiet, directory=self.root)))
            if scheme == "https":
                server.socket = tls.wrap_socket(server.socket, server_side=True)
            threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
            self.callback(server.shutdown)
            self.urls[scheme] = f"{scheme}://{HOST}:{server.server_port}"
        self.file("hello.txt").write_text("42\n")
        self._wheels()
        self.answer = self._npm("answer", "1.0.0", _tarball())
        pnpm = fetched("packages/pnpm-*.tgz", "setup")
        self.pnpm = pnpm.stem.removeprefix("pnpm-")
        self._npm("pnpm", self.pnpm, pnpm.read_bytes())
        self.repository("library.git", {"answer.txt": "42\n"})

    def file(self, name):
        (path := self.root / name).parent.mkdir(parents=True, exist_ok=True)
        return path

    def _wheels(self):
        """A folder's listing is a valid page of a simple index."""
        uv = fetched("packages/uv-*.whl", "setup")
        shutil.copy(uv, self.file(f"simple/uv/{uv.name}"))
        with zipfile.ZipFile(self.file("simple/answer/answer-1.0-py3-none-any.whl"), "w") as wheel:
            wheel.writestr("answer.py", "VALUE = 42\n")
            wheel.writestr("answer-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: answer\nVersion: 1.0\n")
            wheel.writestr(
                "answer-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
            )
            wheel.writestr("answer-1.0.dist-info/RECORD", "")

    def _npm(self, name, version, tarball):
        """Publishes a package in each scheme's registry, and returns its integrity."""
        self.file(f"{name}-{version}.tgz").write_bytes(tarball)
        integrity = f"sha512-{base64.b64encode(hashlib.sha512(tarball).digest()).decode()}"
        for scheme, url in self.urls.items():
            dist = {"tarball": f"{url}/{name}-{version}.tgz", "integrity": integrity}
            release = {"name": name, "version": version, "dist": dist}
            package = {"name": name, "dist-tags": {"latest": version}, "versions": {version: release}}
            self.file(f"npm-{scheme}/{name}/index.html").write_text(json.dumps(package))
            self.file(f"npm-{scheme}/{name}/{version}").write_text(json.dumps(release))
        return integrity

    def repository(self, name, files):
        work = self.root.parent / name
        work.mkdir()
        for path, text in files.items():
            (work / path).parent.mkdir(parents=True, exist_ok=True)
            (work / path).write_text(text)
        bare = self.file(name)
        commands = f"""
            git init -qb main && git add . && git -c user.name=test -c user.email=test@example.test commit -qm Start
            git clone -q --bare . '{bare}' && git -C '{bare}' update-server-info
        """
        subprocess.run(["sh", "-ec", commands], cwd=work, check=True)
        return bare.as_uri()


def _tarball():
    packed = io.BytesIO()
    files = {"package.json": b'{"name": "answer", "version": "1.0.0"}', "index.js": b"module.exports = 42\n"}
    with tarfile.open(fileobj=packed, mode="w:gz") as tar:
        for name, data in files.items():
            entry = tarfile.TarInfo(f"package/{name}")
            entry.size = len(data)
            tar.addfile(entry, io.BytesIO(data))
    return packed.getvalue()
