"""The first program in a sandbox: it fetches the runner from the control plane, and becomes it.

This file's text travels in the sandbox's environment, so it stands alone.
"""

import errno
import marshal
import os
import sys
import time

TYPE_CHECKING = False  # Importing `typing` would slow every start.
if TYPE_CHECKING:
    import ssl

PROTOCOL = 1
NONCE = 16
BAD_IMAGE = "sandboxd cannot run here: "
NO_ROOM = 28
"""The exit status of a runner whose disk is too full for it to start."""


class Scanner:
    """Finds each attach in a container's input: the container's secret marker, then a fresh nonce."""

    def __init__(self, key: str) -> None:
        self.marker = bytes(byte | 0x80 for byte in bytes.fromhex(key))
        self._tail = b""

    def feed(self, data: bytes) -> "tuple[bytes | None, bytes]":
        """The nonce of the latest attach that `data` completes, if any, and the bytes after it."""
        size = len(self.marker) + NONCE
        seen = self._tail + data
        self._tail = seen[1 - size :]
        at = seen.rfind(self.marker, 0, -NONCE)
        return (None, data) if at < 0 else (seen[at + size - NONCE : at + size], seen[at + size :])


def greeting(nonce: bytes, wants_bundle: bool) -> bytes:
    return nonce + f"{PROTOCOL} {sys.implementation.cache_tag if wants_bundle else ''}\n".encode()


def receive(scanner: Scanner, source: int = 0, sink: int = 1) -> "tuple[bytes, bytes]":
    """The bundle from standard input, and what followed it. A new attach starts it over."""
    got = None
    while True:
        data = os.read(source, 1 << 18)
        if not data:
            sys.exit("standard input was closed")
        nonce, data = scanner.feed(data)
        if nonce:
            got = bytearray()
            os.write(sink, greeting(nonce, True))
        if got is not None:
            got += data
            end = 4 + int.from_bytes(got[:4], "big")
            if len(got) >= end and got[end - 1] == 0x0A:
                return bytes(got[4 : end - 1]), bytes(got[end:])


def download(url: str, credential: str, ca: "str | None", proxy: "str | None") -> bytes:
    """The bundle over HTTP, once the control plane answers."""
    from urllib import error, request

    route = request.ProxyHandler({url.partition(":")[0]: proxy} if proxy else {})
    opener = request.build_opener(route, request.HTTPSHandler(context=trust(ca) if url[4] == "s" else None))
    ask = request.Request(f"{url}/bundle?python={sys.implementation.cache_tag}")
    ask.add_unredirected_header("Authorization", f"Bearer {credential}")
    pause = 0.05
    while True:
        try:
            with opener.open(ask, timeout=30) as answer:
                return bytes(answer.read())
        except Exception as fault:
            if isinstance(fault, error.HTTPError) and fault.code == 401:
                sys.exit(f"{url} does not know this sandbox")
            print(f"cannot reach {url}: {fault}; trying again", file=sys.stderr)
        time.sleep(pause)
        pause = min(2 * pause, 5)


def trust(ca: "str | None") -> "ssl.SSLContext":
    """TLS settings that believe the system's authorities, and those in the PEM file `ca`."""
    import ssl

    context = ssl.create_default_context()
    # Python 3.13 alone refuses an authority that lacks a key identifier or a key usage, as many companies' do.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if ca:
        context.load_verify_locations(ca)
    return context


def unpack(packed: bytes, root: str) -> str:
    """Replace whatever bundle the volume holds, and return the new one's folder."""
    version, files = marshal.loads(packed)
    if os.path.exists(f"{root}/bundle"):
        import shutil

        shutil.rmtree(f"{root}/bundle")
    folder = f"{root}/bundle/{version}"
    for parent in sorted({os.path.dirname(name) for name in files} | {"bin"}):
        os.makedirs(f"{folder}/{parent}")
    start = f"import sys; sys.path.insert(0, {folder!r}); from sandboxd.cli import main; sys.exit(main())"
    python, script = ("'" + word.replace("'", "'\\''") + "'" for word in (sys.executable, start))
    files["bin/sandboxd"] = os.fsencode(f'#!/bin/sh\nexec {python} -IS -X utf8 -c {script} "$@"\n')
    for name, content in files.items():
        with open(f"{folder}/{name}", "wb") as file:
            file.write(content)
    os.chmod(f"{folder}/bin/sandboxd", 0o755)
    return folder


def fault(root: str, workspace: "str | None") -> "str | None":
    """Why a runner cannot work here, if it cannot."""
    if "SANDBOXD_UNFIT" in os.environ:  # as the toolbox found
        return os.environ["SANDBOXD_UNFIT"]
    if sys.version_info < (3, 11):  # noqa: UP036
        return f"it needs Python 3.11 or later, and has {sys.version.split()[0]}"
    if not os.access(root, os.W_OK):
        return f"{root} is not writable by user {os.getuid()}"
    if workspace:
        for name in ("workspace", "tmp"):
            os.makedirs(f"{root}/{name}", exist_ok=True)
        if not os.path.exists(workspace) or not os.path.samefile(workspace, f"{root}/workspace"):
            return f"{workspace} is not a link to {root}/workspace"
    return None


def main() -> None:
    first = dict(os.environ)
    for name in ("SANDBOXD_LOADER", "SANDBOXD_LINK", "SANDBOXD_CREDENTIAL"):
        del os.environ[name]
    import json

    options, credential = json.loads(first["SANDBOXD_LINK"]), first["SANDBOXD_CREDENTIAL"]
    why, rest = fault(options["root"], options["workspace"]), b""
    if why:
        if not options["url"]:
            os.read(0, 1)  # what a container writes before the first attach is lost
        sys.exit(BAD_IMAGE + why)
    os.environ["SANDBOXD_PYTHON"] = sys.executable
    if options["workspace"] and not os.path.islink(options["workspace"]):
        # A second mount of the folder, as in a pod. Hard links from the caches would not cross into it.
        options["workspace"] = f"{options['root']}/workspace"
    if options["url"]:
        packed = download(options["url"], credential, options["ca"], options["proxy"])
    else:
        # The slowest import, done while the control plane attaches. An attached runner needs no TLS library.
        sys.modules["ssl"] = None  # type: ignore[assignment]
        __import__("asyncio")
        del sys.modules["ssl"]
        packed, rest = receive(Scanner(credential))
    folder = unpack(packed, options["root"])
    del packed
    sys.path.insert(0, folder)
    __import__("sandboxd.link.boot", fromlist=["boot"]).boot(options, first, folder, rest)


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:  # on someone's machine, while the server does not answer
        pass
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        sys.exit(NO_ROOM)
