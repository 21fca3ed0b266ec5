"""An environment as one archive, for a runtime that cannot clone a volume."""

from collections.abc import AsyncIterable

from sandboxd.link.launch import ROOT
from sandboxd.link.remote import Sink
from sandboxd.link.session import Link
from sandboxd.rules.sandboxes.environment import PRIVATE_FOLDERS
from sandboxd.workspaces.in_sandbox import step

_LEFT_OUT = " ".join(f"! -name {name}" for name in (*PRIVATE_FOLDERS, "lost+found", "workspace", "tmp"))
# In a pod, root may own the volume's top folder and these two, and tar would fail to set their modes: so they get no
# entries of their own. The POSIX format keeps times exactly, by which build tools know what is up to date.
_PACK = f"""
cd {ROOT}
{{ find . -mindepth 1 -maxdepth 1 {_LEFT_OUT} -print0; find ./workspace ./tmp -mindepth 1 -maxdepth 1 -print0; }} |
  tar --format=posix -I 'gzip -1' -cf - --null -T -
"""
# Git knows a file by its inode, so it must look at each once.
_UNPACK = f"""
tar -C {ROOT} --no-overwrite-dir --delay-directory-restore -xpzf -
git update-index -q --refresh || true
touch {ROOT}/spool/home-since
"""


async def pack(link: Link, into: Sink) -> None:
    await step(link, ["sh", "-ec", _PACK], "freeze", "Cannot read what set-up made", into=into)


async def unpack(link: Link, archive: AsyncIterable[bytes]) -> None:
    await step(link, ["sh", "-ec", _UNPACK], "checkout", "tar failed", stdin=archive)
