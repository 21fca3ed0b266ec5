"""Company sign-in, with gitea as the provider and its organisations as groups."""

import html
import json
import os
import re
import subprocess
import uuid
from urllib.parse import parse_qs, urlsplit

import httpx
import pytest

from tests.support.gitea import PASSWORD
from tests.support.server import SANDBOXD, Server

STAFF, ADMINS, BUILDERS = (f"{name}-{uuid.uuid4().hex[:6]}" for name in ("staff", "admins", "builders"))


@pytest.fixture(scope="module")
def site(tmp_path_factory, gitea):
    for name in (STAFF, ADMINS, BUILDERS):
        gitea.api("POST", "/orgs", username=name)
    server = Server(tmp_path_factory.mktemp("server"))
    uris = [f"{server.url}/v1/auth/callback"]
    client = gitea.api(
        "POST", "/user/applications/oauth2", name="sandboxd", confidential_client=True, redirect_uris=uris
    )
    server.env["CLIENT_SECRET"] = client["client_secret"]
    server.config["oidc"] = {
        "issuer": gitea.url,
        "client_id": client["client_id"],
        "client_secret_env": "CLIENT_SECRET",
        "member_groups": [STAFF],
        "admin_groups": [ADMINS],
        "projects": {"shop": [BUILDERS]},
    }
    try:
        server.start().post("/projects", repo="/nowhere/shop")
        yield server
    finally:
        server.close()


class Browser:
    """A person who is signed in at gitea."""

    def __init__(self, gitea, site, *groups):
        self.gitea, self.site, self.name = gitea, site, gitea.user().name
        self.http = httpx.Client(trust_env=False, timeout=60)
        for group in groups:
            self.set_group(group, "PUT")
        self.submit(self.http.get(f"{gitea.url}/user/login"), "/user/login", user_name=self.name, password=PASSWORD)

    def set_group(self, group, method):
        (team,) = self.gitea.api("GET", f"/orgs/{group}/teams")
        self.gitea.api(method, f"/teams/{team['id']}/members/{self.name}")

    def submit(self, page, action, **fields):
        hidden = re.findall(r'<input type="hidden" name="(\w+)" value="([^"]*)"', page.text)
        return self.http.post(self.gitea.url + action, data={k: html.unescape(v) for k, v in hidden} | fields)

    def approve(self, url=None):
        """The callback that the provider sends the browser to."""
        page = self.http.get(self.http.get(url or f"{self.site.url}/v1/auth/login").headers["location"])
        if not page.is_redirect:
            page = self.submit(page, "/login/oauth/grant", granted="true")
        return page.headers["location"]

    def sign_in(self):
        """What the console's page is given: a `ticket` or an `error`."""
        return self.land(self.approve())

    def land(self, callback):
        place = urlsplit(self.http.get(callback).headers["location"])
        assert place.path == "/console/"
        return {key: value for key, (value,) in parse_qs(place.fragment).items()}


def test_the_console_and_groups(gitea, site):
    browser = Browser(gitea, site, BUILDERS)
    assert site.get("/auth/config") == {"oidc": True}
    key = browser.http.post(f"{site.url}/console/session", json=browser.sign_in()).json()["key"]

    def me():
        return browser.http.get(f"{site.url}/v1/me", headers={"X-Sandboxd-Session": key})

    assert me().json() == {"user": browser.name, "role": "member", "thread_id": None}
    assert site.get(f"/users/{browser.name}")["projects"] == ["shop"]
    assert site.get("/audit", user=browser.name, action="sign_in")["items"]

    browser.set_group(ADMINS, "PUT")
    browser.set_group(BUILDERS, "DELETE")
    assert "ticket" in browser.sign_in()
    assert (me().json()["role"], site.get(f"/users/{browser.name}")["projects"]) == ("admin", [])

    browser.set_group(ADMINS, "DELETE")
    assert browser.sign_in() == {"error": "no_group"}
    assert me().status_code == 401

    browser.set_group(STAFF, "PUT")
    site.call("PATCH", f"/users/{browser.name}", json={"disabled": True})
    assert browser.sign_in() == {"error": "disabled"}


def test_refusals(gitea, site):
    browser = Browser(gitea, site)
    assert browser.sign_in() == {"error": "no_group"}
    assert site.refused("GET", f"/users/{browser.name}")["status"] == 404

    browser.set_group(STAFF, "PUT")
    assert browser.land(browser.approve().replace("state=", "state=x")) == {"error": "sign_in_failed"}
    assert browser.land(browser.approve().replace("code=", "code=x")) == {"error": "sign_in_failed"}
    site.post("/users", name=browser.name, role="admin")
    callback = browser.approve()
    assert "ticket" in browser.land(callback)
    assert browser.land(callback) == {"error": "sign_in_expired"}
    (namesake,) = [user for user in site.get("/users")["items"] if user["name"].startswith(f"{browser.name}-")]
    assert namesake["role"] == "member"


@pytest.mark.parametrize("pasted", [False, True])
def test_sandboxd_login(gitea, site, tmp_path, pasted):
    browser = Browser(gitea, site, STAFF)
    env = {**site.base_env, "SANDBOXD_DATA_DIR": str(tmp_path), "BROWSER": "true"}
    argv = [SANDBOXD, "login", site.url, "--json", *([] if pasted else ["--browser"])]
    keyboard, tty = os.openpty()
    pipes = {"stdin": tty if pasted else subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(argv, env=env, text=True, **pipes) as login:
        try:
            url = next(line.strip() for line in login.stderr if site.url in line)
            landing = browser.http.get(browser.approve(url)).headers["location"]
            (code,) = parse_qs(urlsplit(landing).query)["code"]
            assert site.refused("POST", "/auth/token", code=code, verifier="guess")["code"] == "sign_in_failed"
            assert os.write(keyboard, f"{landing}\n".encode()) if pasted else browser.http.get(landing).is_success
            assert json.loads(login.communicate(timeout=60)[0])["user"] == browser.name
        finally:
            login.kill()
            os.close(keyboard)
            os.close(tty)
    token = json.loads((tmp_path / "login.json").read_text())["token"]
    assert [each["label"] for each in site.as_token(token).get("/tokens")["items"]] == ["sandboxd login"]
