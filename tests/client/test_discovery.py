import json

import pytest

from sandboxd.client import Client, discovery
from sandboxd.errors import Invalid

LOCAL = "http://127.0.0.1:7001"
REMOTE = "https://team.example.test"


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch):
    monkeypatch.setenv("SANDBOXD_DATA_DIR", str(tmp_path))
    monkeypatch.delenv("SANDBOXD_URL", raising=False)
    monkeypatch.delenv("SANDBOXD_TOKEN", raising=False)
    (tmp_path / "url").write_text(f"{LOCAL}\n")
    (tmp_path / "token").write_bytes(b"\xef\xbb\xbflocal\r\n")
    return tmp_path


def test_the_environment_comes_before_a_login_and_that_before_the_local_server(data, monkeypatch):
    assert discovery.find() == (LOCAL, "local")
    (data / "login.json").write_text(json.dumps({"url": REMOTE, "token": "saved"}))
    assert discovery.find() == (REMOTE, "saved")
    monkeypatch.setenv("SANDBOXD_URL", "http://localhost:7001/")
    assert discovery.find() == (LOCAL, "local")
    monkeypatch.setenv("SANDBOXD_TOKEN", "given\n")
    assert discovery.find() == ("http://localhost:7001", "given")


def test_a_stored_token_goes_to_no_other_server():
    assert discovery.find("https://other.example.test") == ("https://other.example.test", None)


@pytest.mark.parametrize("url", ["team.example.test", "ftp://example.test", "http://example.test:99999", "http://a b"])
def test_a_bad_url_is_named(url):
    with pytest.raises(Invalid, match="not a server's URL"):
        Client(url, "token")


def test_a_token_cannot_add_a_header():
    with pytest.raises(Invalid, match="token"):
        Client(LOCAL, "a\r\nX-Other: b")
