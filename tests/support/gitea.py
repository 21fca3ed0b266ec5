"""A real gitea in a container: git and LFS over HTTP with authentication, and pull requests."""

import base64
import uuid
from dataclasses import dataclass

import httpx
import pytest

from tests.support.docker import SERVICE_ADDRESS, find_image, free_port, on_loopback, until_it_works

IMAGE = "gitea/gitea:1.25.5-rootless"
PASSWORD = "test-password"

SETTINGS = """
WORK_PATH = /tmp/gitea
[server]
ROOT_URL = {url}/
HTTP_ADDR = {address}
HTTP_PORT = {port}
DISABLE_SSH = true
OFFLINE_MODE = true
LFS_START_SERVER = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
SQLITE_TIMEOUT = 20000
[security]
INSTALL_LOCK = true
PASSWORD_HASH_ALGO = pbkdf2_v1
[actions]
ENABLED = false
[cron.update_checker]
ENABLED = false
[log]
LEVEL = Warn
"""
START = f"""
mkdir -p /tmp/gitea
if [ ! -e $GITEA_APP_INI ]; then
    echo "$SETTINGS" >$GITEA_APP_INI
    gitea -c $GITEA_APP_INI migrate
    gitea -c $GITEA_APP_INI admin user create --admin --username root --password {PASSWORD} --email root@example.test
fi
exec gitea -c $GITEA_APP_INI web
"""


@dataclass(frozen=True)
class User:
    name: str
    token: str


@dataclass(frozen=True)
class Repo:
    owner: User
    name: str
    url: str
    """The clone URL, with no credential."""

    @property
    def full_name(self):
        return f"{self.owner.name}/{self.name}"

    @property
    def push_url(self):
        """The clone URL with its owner's token, for a test's own git commands."""
        return self.url.replace("://", f"://{self.owner.name}:{self.owner.token}@")


def _unique(prefix):
    return f"{prefix}-{uuid.uuid4().hex[:8]}"


class Gitea:
    def __init__(self, container, url):
        self._container = container
        self.url = url
        self.api_url = f"{url}/api/v1"
        self.http = httpx.Client(base_url=self.api_url, trust_env=False, timeout=60)

    def api(self, method, path, user=None, **body):
        """Call the API as `user`, or as the administrator."""
        return self._call(method, path, (user.name, user.token) if user else ("root", PASSWORD), body)

    def _call(self, method, path, auth, body=None):
        response = self.http.request(method, path, auth=auth, json=body or None)
        assert response.is_success, f"{method} {path}: {response.status_code} {response.text}"
        return response.json() if response.content else None

    def user(self, name=None):
        name = name or _unique("user")
        account = {"username": name, "email": f"{name}@example.test", "password": PASSWORD}
        self.api("POST", "/admin/users", **account, must_change_password=False)
        return User(name, self.token(name))

    def token(self, name, scopes=("all",)):
        """Another token of the user with that name."""
        body = {"name": _unique("token"), "scopes": list(scopes)}
        return self._call("POST", f"/users/{name}/tokens", (name, PASSWORD), body)["sha1"]

    def revoke(self, name, token):
        path, auth = f"/users/{name}/tokens", (name, PASSWORD)
        (found,) = [each for each in self._call("GET", path, auth) if token.endswith(each["token_last_eight"])]
        self._call("DELETE", f"{path}/{found['id']}", auth)

    def repo(self, owner, name=None, *, private=True, branch="main", files=None):
        """A repository with one commit of `files`, or an empty one."""
        made = self.api(
            "POST", "/user/repos", owner, name=name or _unique("repo"), private=private, default_branch=branch
        )
        repo = Repo(owner, made["name"], made["clone_url"])
        if files:
            self.commit(repo, files, branch=branch)
        return repo

    def commit(self, repo, files, *, branch=None, new_branch=None, message="Change files"):
        """Add or replace files, given as {path: text}. Returns the commit's id."""
        changes = [
            {"operation": "upload", "path": path, "content": base64.b64encode(text.encode()).decode()}
            for path, text in files.items()
        ]
        body = {"files": changes, "branch": branch, "new_branch": new_branch, "message": message}
        return self.api("POST", f"/repos/{repo.full_name}/contents", repo.owner, **body)["commit"]["sha"]

    def share(self, repo, user, permission="write"):
        self.api("PUT", f"/repos/{repo.full_name}/collaborators/{user.name}", repo.owner, permission=permission)

    def fork(self, repo, user):
        self.share(repo, user, "read")
        made = self.api("POST", f"/repos/{repo.full_name}/forks", user, name=repo.name)
        return Repo(user, made["name"], made["clone_url"])

    def pull_request(self, repo, head, *, base="main", title="A change", body="", fork=None, author=None):
        """Open a pull request from the branch `head` of `repo`, or of `fork`."""
        author, source = (fork.owner, f"{fork.owner.name}:{head}") if fork else (author or repo.owner, head)
        path = f"/repos/{repo.full_name}/pulls"
        # gitea learns of a pushed branch a moment after the push returns.
        return until_it_works(
            lambda: self.api("POST", path, author, head=source, base=base, title=title, body=body), 20
        )

    def stop(self):
        self._container.stop(timeout=0)

    def start(self):
        """Return once it answers, on the same port and with the same data as before."""
        self._container.start()
        until_it_works(lambda: self.api("GET", "/user"))


@pytest.fixture(scope="session")
def gitea(docker_client):
    from testcontainers.core.container import DockerContainer

    # gitea puts its own URL into LFS answers, so the port must be known before it starts.
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    settings = SETTINGS.format(url=url, address=SERVICE_ADDRESS, port=port)
    container = (
        DockerContainer(find_image(docker_client, "sandboxd-local/gitea", IMAGE))
        .with_command([START])
        .with_envs(SETTINGS=settings, GITEA_APP_INI="/tmp/gitea/app.ini", GITEA_WORK_DIR="/tmp/gitea")
    )
    with on_loopback(container, port, entrypoint=["sh", "-ec"]):
        server = Gitea(container.get_wrapped_container(), url)
        with server.http:
            server.start()
            yield server
