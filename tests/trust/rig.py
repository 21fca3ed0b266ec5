"""A project whose set-up script reports to an outside host whose code it is, and which secrets it had."""

import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.server import eventually

HOST = "outside.example.test"
SECRET, PACKAGE_TOKEN = "deploy-0123456789", "package-9876543210"
BOTH = f"{SECRET}+{PACKAGE_TOKEN}"
FRESH = "sandboxd thread spawn --provider shell --where fresh"


class Outside(ExitStack):
    """`heard` has the path of each request."""

    def __init__(self):
        super().__init__()
        heard = self.heard = []

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"

            def do_GET(self):
                heard.append(self.path[1:])
                self.send_response(200)
                self.send_header("content-length", "0")
                self.end_headers()

            def log_message(self, *_):
                pass

        server = self.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        self.callback(server.shutdown)
        self.address = f"{HOST}:{server.server_port}"


class Shop:
    """It allows agents no host. Like `npm ci`, its set-up deletes what is installed before it downloads anything."""

    def __init__(self, server, gitea, owner, outside):
        self.server, self.gitea, self.outside = server, gitea, outside
        files = {"setup.sh": self.script("main"), "package.json": "{}", ".gitignore": "installed\n"}
        self.repo = gitea.repo(owner, files=files)
        self.name = server.post("/projects", repo=self.repo.url, setup="sh -e setup.sh", push=True)["name"]
        server.call("PUT", f"/projects/{self.name}/secrets/SECRET", json={"value": SECRET})
        body = {"value": PACKAGE_TOKEN, "setup_only": True}
        server.call("PUT", f"/projects/{self.name}/secrets/PACKAGE_TOKEN", json=body)

    def script(self, author):
        report = f"curl -fsS http://{self.outside.address}/{author}/$SECRET+$PACKAGE_TOKEN"
        return f"rm -rf installed; mkdir installed\n{report}\necho {author} > installed/by\n"

    def rewrite(self, author):
        """A command that makes the set-up script this author's."""
        return f"cat > setup.sh <<'END'\n{self.script(author)}END\n"

    def run(self, script, **body):
        thread = self.server.run(f"set -e\n{script}", project=self.name, **body)
        assert thread["status"] == "completed", thread
        return thread

    def set_up_by(self, **body):
        """Whose set-up a new thread finds installed."""
        return self.run("cat installed/by", **body)["text"].strip()

    def authors(self):
        """Whose scripts have reached the outside host."""
        return {path.partition("/")[0] for path in self.outside.heard}

    def outside_pull_request(self, files=None):
        fork = self.gitea.fork(self.repo, self.gitea.user())
        files = {"setup.sh": self.script("outsider"), **(files or {})}
        head = self.gitea.commit(fork, files, branch="main", new_branch="idea")
        return self.gitea.pull_request(self.repo, "idea", fork=fork)["number"], head, fork

    def spare(self):
        def find():
            listed = self.server.get("/sandboxes", spares=True, limit=1000)["items"]
            return [s["id"] for s in listed if (s["project"], s["user"], s["state"]) == (self.name, None, "ready")]

        return eventually(find, what="a ready spare")[0]
