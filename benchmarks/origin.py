"""A git host and a package index on loopback, which every side fetches from."""

import gzip
import itertools
import os
import subprocess
import sysconfig
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

_GIT_ENV = {"PATH": os.environ["PATH"], "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
_PROJECT = {
    ".gitignore": ".venv\n__pycache__\n",
    "requirements.txt": "pytest\nhttpx\npydantic\nrich\nsqlalchemy\n",
    "checks/test_client.py": "import httpx\n\n\ndef test_url():\n    assert httpx.URL('/a?b').path == '/a'\n",
}
TEST = ".venv/bin/python -m pytest -q checks"


class _Handler(SimpleHTTPRequestHandler):
    """Git's smart protocol for fetching, and plain files for everything else."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        if "/info/refs" not in self.path:
            return super().do_GET()
        version2 = "version=2" in self.headers.get("Git-Protocol", "")
        head = b"" if version2 else b"001e# service=git-upload-pack\n0000"
        self._upload_pack("advertisement", head, b"", "--advertise-refs")

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self._upload_pack("result", b"", gzip.decompress(body) if self.headers.get("Content-Encoding") else body)

    def _upload_pack(self, kind, head, body, *options):
        repo = Path(self.directory, self.path.split("/")[1].removesuffix(".git") + ".git")
        env = _GIT_ENV | {"GIT_PROTOCOL": self.headers.get("Git-Protocol", "")}
        command = ["git", "upload-pack", "--stateless-rpc", *options, repo]
        answer = head + subprocess.run(command, input=body, env=env, capture_output=True, check=True).stdout
        self.send_response(200)
        self.send_header("Content-Type", f"application/x-git-upload-pack-{kind}")
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)

    def log_message(self, *_):
        pass


class Origin:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), partial(_Handler, directory=folder))
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        self.port = self._server.server_port

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def setup(self, host):
        """The test project's set-up command, for someone who knows this server as `host`."""
        links = f"--find-links=http://{host}:{self.port}/wheels/"
        return f"uv venv -q --allow-existing && uv pip install -q --no-index {links} -r requirements.txt"

    def repository(self, name, size):
        """The URL of a new repository: a small Python project, and real source files up to `size` in all."""
        library = Path(sysconfig.get_path("purelib"))
        sources = [path for path in sorted(library.rglob("*.py")) if path.stat().st_size < 30_000]
        if not sources:
            raise RuntimeError(f"{library} has no Python files to make a repository of; run `make setup`")
        files = {path: text.encode() for path, text in _PROJECT.items()}
        for n, source in zip(range(size - len(files)), itertools.cycle(sources)):
            files[f"src/part{n // 30}/file{n}.py"] = b"# %d\n" % n + source.read_bytes()
        self._git(name, "init", "--quiet", "--bare", "--initial-branch=main")
        self._commit(name, files, b"")
        return f"http://127.0.0.1:{self.port}/{name}.git"

    def advance(self, name):
        """Push a commit that changes one file, and return its id."""
        self._commit(name, {"src/news.py": f"NEWS = {os.urandom(8)!r}\n".encode()}, b"from refs/heads/main^0\n")
        return self._git(name, "rev-parse", "main").decode().strip()

    def _commit(self, name, files, parent):
        head = b"commit refs/heads/main\ncommitter bench <bench@example.test> now\ndata 6\nChange\n" + parent
        entries = (b"M 644 inline %s\ndata %d\n%s\n" % (path.encode(), len(data), data) for path, data in files.items())
        self._git(name, "fast-import", "--quiet", "--date-format=now", input=head + b"".join(entries))

    def _git(self, name, *args, input=None):
        command = ["git", f"--git-dir={self.folder / name}.git", *args]
        return subprocess.run(command, input=input, env=_GIT_ENV, stdout=subprocess.PIPE, check=True).stdout
