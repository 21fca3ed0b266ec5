import io
import os
import tarfile

import pytest

from sandboxd.client.archive import pack, unpack
from sandboxd.errors import Invalid, NotFound


def packed(source):
    return io.BytesIO(b"".join(pack(str(source))))


def tar(*entries):
    """From (name, bytes) for a file, (name, str) for a link and (name, None) for a folder."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in entries:
            entry = tarfile.TarInfo(name)
            if isinstance(content, bytes):
                entry.size = len(content)
            else:
                entry.type, entry.linkname = (tarfile.SYMTYPE, content) if content else (tarfile.DIRTYPE, "")
            archive.addfile(entry, io.BytesIO(content) if entry.isreg() else None)
    buffer.seek(0)
    return buffer


def names(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*"))


@pytest.mark.parametrize(
    ("source", "destination", "expected"),
    [
        ("src", "", ["src", "src/a"]),
        ("src/", "new", ["new", "new/a"]),
        ("src", "x/y/", ["x", "x/y", "x/y/src", "x/y/src/a"]),
        ("src/.", "", ["a"]),
        ("src/.", "new", ["new", "new/a"]),
        ("src/a", "", ["a"]),
        ("src/a", "b", ["b"]),
    ],
)
def test_a_copy_lands_where_cp_would_put_it(tmp_path, source, destination, expected):
    (tmp_path / "src").mkdir()
    (tmp_path / "src/a").write_text("a")
    (tmp_path / "out").mkdir()
    unpack(packed(f"{tmp_path}/{source}"), f"{tmp_path}/out/{destination}")
    assert names(tmp_path / "out") == expected


@pytest.mark.parametrize(
    "entries",
    [
        [("../escaped", b"x")],
        [("dist/../../escaped", b"x")],
        [("{outside}/escaped", b"x")],
        [(".bashrc", b"x")],
        [("dist", "{outside}"), ("dist/escaped", b"x")],
        [("dist", None), ("dist/link", "{outside}"), ("dist/link/escaped", b"x")],
        [("dist", None), ("dist/link", "{outside}"), ("dist/link", None)],
    ],
)
@pytest.mark.parametrize("destination", ["out", "out/new"])
def test_nothing_is_written_outside_the_destination(tmp_path, entries, destination):
    (tmp_path / "outside").mkdir()
    (tmp_path / "out").mkdir()
    entries = [[x.format(outside=tmp_path / "outside") if isinstance(x, str) else x for x in e] for e in entries]
    with pytest.raises(Invalid):
        unpack(tar(*entries), str(tmp_path / destination), "dist")
    assert set(os.listdir(tmp_path)) == {"out", "outside"}
    assert set(os.listdir(tmp_path / "out")) <= {"dist", "new"}
    assert os.listdir(tmp_path / "outside") == []


def test_a_file_replaces_a_link_and_is_not_written_through_it(tmp_path):
    (tmp_path / "precious").write_text("mine")
    unpack(tar(("dist", None), ("dist/a", "../precious"), ("dist/a", b"theirs")), str(tmp_path), "dist")
    assert [(tmp_path / name).read_text() for name in ("precious", "dist/a")] == ["mine", "theirs"]


@pytest.mark.parametrize("length", [0, 300, 512, 2000])
def test_a_copy_that_breaks_off_is_an_error_and_keeps_the_old_file(tmp_path, length):
    (tmp_path / "a").write_text("old")
    with pytest.raises(Invalid, match="broke off"):
        unpack(io.BytesIO(tar(("a", b"n" * 5000)).read(length)), str(tmp_path))
    assert (names(tmp_path), (tmp_path / "a").read_text()) == (["a"], "old")


def test_a_stream_that_ends_between_files_is_not_taken_for_whole(tmp_path):
    with pytest.raises(Invalid, match="broke off"):
        unpack(io.BytesIO(tar(("a", b"1"), ("b", b"2")).read(1024)), str(tmp_path))


def test_a_huge_header_is_refused_unread(tmp_path):
    with pytest.raises(Invalid, match="over 1 MiB"):
        unpack(tar(("a" * 2**21, b"")), str(tmp_path))


def test_a_missing_source_is_named(tmp_path):
    with pytest.raises(NotFound, match="nothing: No such file"):
        pack(str(tmp_path / "nothing"))
