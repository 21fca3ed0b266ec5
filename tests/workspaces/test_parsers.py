"""What people paste, and what arrives from a sandbox or a remote."""

import io
import json
import tarfile
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sandboxd.checkouts import snapshot
from sandboxd.errors import Invalid
from sandboxd.workspaces import normalize, pktline, repo_key, setup
from sandboxd.workspaces.remotes.resolving import _number

REPO = "https://github.com/acme/app"
ENTERPRISE = "https://git.example.test"
COMMIT = "a" * 40


def made_of(*pieces):
    return st.lists(st.sampled_from(pieces) | st.text(max_size=2), max_size=9).map("".join)


@pytest.mark.parametrize(
    "pasted",
    [
        "acme/app",
        "acme/app.git",
        " acme/app/\r\n",
        "github.com/acme/app",
        "https://github.com/acme/app.git/",
        "http://www.GitHub.com/Acme/App/",
        "https://github.com/acme/app/tree/main/src?tab=readme#top",
        "https://user:secret@github.com/acme/app.git",
        "git@github.com:acme/app.git",
        "git+ssh://git@github.com:acme/app.git#v1.0",
        "ssh://git@ssh.github.com:443/acme/app.git",
    ],
)
def test_a_repository_as_people_paste_it(pasted):
    assert repo_key(normalize(pasted)) == REPO


def test_short_and_ssh_forms_follow_the_configured_host():
    for pasted in ("acme/app", "git@git.example.test:acme/app.git", "ssh://git@git.example.test:2222/acme/app"):
        assert normalize(pasted, [ENTERPRISE]) == f"{ENTERPRISE}/acme/app"


@pytest.mark.parametrize("pasted", ["", "app", "-x/y", "ftp://u:secret@example.test/a", "https://github.com", "a/b\nc"])
def test_what_is_no_repository_is_refused_without_being_repeated(pasted):
    with pytest.raises(Invalid) as refusal:
        normalize(pasted)
    assert "owner/name" in refusal.value.message and "secret" not in refusal.value.message


@given(
    st.sampled_from(["", "/", "file://", "git@example.test:", "https://example.test/", "https://u:secret@github.com/"]),
    made_of("acme", "/", "app", "..", "%2f", ":", "@", "[", "ü", " ", "?"),
)
def test_a_normalized_address_is_stable_and_safe_to_hand_to_git(start, rest):
    try:
        url = normalize(start + rest)
    except Invalid:
        return
    assert normalize(url) == url and "secret" not in url
    assert url.startswith(("https://", "http://", "file:///")) and url.isascii() and not set(url) & set(' "\\\n')


@given(st.integers(1, 10**8), st.sampled_from(["{}", "#{}", REPO + "/pull/{}", REPO.upper()[8:] + "/pull/{}/files#x"]))
def test_a_pull_request_is_named_by_number_or_url(number, form):
    assert _number(REPO, form.format(number)) == number
    with pytest.raises(Invalid, match="acme/app"):
        _number("https://github.com/acme/other", f"{REPO}/pull/{number}")


@given(st.lists(st.text()), st.binary(), st.data())
def test_packets_round_trip_and_a_cut_one_is_refused(texts, rest, data):
    wire = pktline.encode(*(f"{text}\n" for text in texts)) + pktline.FLUSH
    assert pktline.decode(wire + rest) == (texts, rest)
    with pytest.raises(ValueError, match="packet"):
        pktline.decode(wire[: data.draw(st.integers(0, len(wire) - 1))])


@given(made_of("npm ci", "pip install ", "-r ", "-e ", ".", "'", " && ", "\n", "A=b "), st.sampled_from([" && ", "\n"]))
def test_set_up_that_does_more_than_install_depends_on_every_file(command, then):
    assert setup.inputs(f"{command}{then}make build") is None


@pytest.mark.parametrize(
    ("command", "only_manifests"),
    [("npm ci", True), ("uv sync --frozen", True), ("pip install -r a.txt", True), ("pip install .", False)],
)
def test_installers_depend_on_their_manifests(command, only_manifests):
    assert (setup.inputs(command) is not None) == only_manifests


def archive(members):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as tar:
        for name, content in members.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            tar.addfile(entry, io.BytesIO(content))
    return io.BytesIO(file.getvalue())


VALUES = st.recursive(
    st.none() | st.integers() | st.sampled_from([COMMIT, "--output=x", "../x", "refs/heads/a\nb", ""]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["refs/heads/a", "-x"]), inner),
    max_leaves=4,
)


@given(st.dictionaries(st.sampled_from([*snapshot.Part.__dataclass_fields__, "unknown"]), VALUES, max_size=2))
def test_a_manifest_gives_only_plain_ids_and_paths_or_a_refusal(tmp_path_factory, fields):
    folder = tmp_path_factory.getbasetemp() / "manifests"
    folder.mkdir(exist_ok=True)
    manifest = json.dumps([{"path": "", "files": COMMIT}, {"path": "lib", "files": COMMIT, **fields}]).encode()
    with suppress(Invalid):
        _, part = snapshot.extract(archive({"0.pack": b"", "1.pack": b"", "manifest.json": manifest}), str(folder))
        assert {part.files, part.head, part.index, part.start, *part.needs, *part.refs.values()} <= {COMMIT, None}
        assert ".." not in part.path and all(name == "refs/heads/a" for name in part.refs)


@pytest.mark.parametrize("members", [{"../outside": b"x"}, {"config": b"x"}, {"0.pack": b""}, {"manifest.json": b"[]"}])
def test_a_snapshot_with_a_strange_or_missing_member_is_refused(tmp_path, members):
    (folder := tmp_path / "inside").mkdir()
    with pytest.raises(Invalid, match="not a whole snapshot"):
        snapshot.extract(archive(members), str(folder))
    assert {path.name for path in tmp_path.rglob("*")} <= {"inside", "0.pack", "manifest.json"}
