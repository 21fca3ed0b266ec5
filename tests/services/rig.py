"""A Python application with PostgreSQL, and a small service whose behaviour a test chooses."""

import io
import subprocess
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from sandboxd.scripted import Run, Say, script
from tests.gateway.tools import fetched
from tests.support import postgres
from tests.support.docker import find_image

INDEX = "wheels.example.test"
EGRESS = {"hosts": {INDEX: "127.0.0.1"}, "allow_private": [INDEX]}
PLACE_ORDER = """.venv/bin/python -c 'import orders; orders.place(orders.connect(), "cake", 1)'"""

# It counts requests in memory, and writes the count only when it is asked to end, as Redis does with its data.
_COUNTER = """
import http.server, os, pathlib, signal, sys
kept = pathlib.Path("/data/count")
count = int(kept.read_text()) if kept.exists() else 0
signal.signal(signal.SIGTERM, lambda *_: (kept.write_text(str(count)), os._exit(0)))

class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        global count
        if self.path.startswith("/die"):
            print("dying of", self.path, flush=True)
            os._exit(7)
        count += 1
        self.send_response(200)
        self.end_headers()
        self.wfile.write(f"{os.environ['WORD']} {count}\\n".encode())

http.server.HTTPServer(("127.0.0.1", 8100), Handler).serve_forever()
"""


def counter(image, **more):
    command = ["python3", "-c", _COUNTER]
    return {"image": image, "command": command, "ports": [8100], "data": ["/data"], "env": {"WORD": "hit"}, **more}


def postgres_image(docker_client):
    """An image called `postgres` that, like the official one, starts as root, declares a volume and takes any user."""
    dockerfile = f"""
        FROM {find_image(docker_client, *postgres.IMAGES)}
        USER root
        RUN useradd --uid 1000 anyone && install -d -m 3777 /var/run/postgresql
        VOLUME /var/lib/postgresql/data
    """
    tag = "sandboxd-test/postgres:service"
    docker_client.images.build(fileobj=io.BytesIO(dockerfile.encode()), tag=tag, network_mode="none", forcerm=True)
    return tag


def repository(folder, files=None):
    """The URL of a new repository with these files."""
    folder.mkdir()
    for name, text in (files or {"README": "A project.\n"}).items():
        (folder / name).write_text(text)
    commit = "git init -qb main && git add -A && git -c user.name=Test -c user.email=t@example.test commit -qm First"
    subprocess.run(commit, shell=True, cwd=folder, check=True)
    return folder.as_uri()


@contextmanager
def _wheels():
    handler = partial(SimpleHTTPRequestHandler, directory=fetched("pg8000/pg8000-*.whl", "setup").parent)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"http://{INDEX}:{server.server_port}/"
        finally:
            server.shutdown()


def shop_passes_its_tests(server, folder, image, *options):
    """Add the application with one command, and have an agent run its tests. Returns that thread."""
    files = {path.name: path.read_text() for path in Path(__file__).with_name("shop").glob("*.*")}
    repo = repository(folder / "shop", files | {".gitignore": ".venv\n__pycache__\n"})
    with _wheels() as index:
        added = server.cli(
            *("project", "add", repo, "--service", f"db={image}", "--env", "DATABASE_HOST=db", "--env", "CI=true"),
            *("--setup", f"uv venv -q && uv pip install -q --no-index --find-links {index} -r requirements.txt"),
            *("--start", ".venv/bin/python orders.py", *options),
        )
        assert added.returncode == 0, added.stderr
        tests = Run('.venv/bin/python -m unittest checks && echo "CI is $CI" && sandboxd sandbox logs db')
        thread = server.run(script(tests, Say("It is true that they pass.")), provider="pi", project="shop")
    assert (thread["status"], thread["text"]) == ("completed", "It is true that they pass."), thread
    (ran,) = server.events(thread, "tool.finished")
    for expected in ("Ran 2 tests", "OK", "CI is true", "ready to accept connections"):
        assert expected in str(ran["output"]), ran
    return thread
