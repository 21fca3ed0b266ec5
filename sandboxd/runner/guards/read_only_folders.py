"""Refuses a process's writes under some folders, on a Linux that has no Landlock.

A seccomp filter stops each call that could change a file, and the runner looks at where its path leads. That catches
any computed path or link, but not a program that races the look or hides its memory on purpose.
"""

import asyncio
import ctypes
import errno
import fcntl
import os
import re
import select
import socket
import struct
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple


class _Call(NamedTuple):
    numbers: tuple[int | None, int | None]
    """On amd64 and on arm64."""
    paths: tuple[tuple[int | None, int], ...]
    """Which arguments are a folder's descriptor and a path from there."""
    follows: bool = False
    """Whether it changes what a link at that path leads to."""
    flags: int | None = None
    """Which argument says whether a file is opened for writing."""


_PLAIN, _AT = ((None, 0),), ((0, 1),)
_TWO, _TWO_AT = ((None, 0), (None, 1)), ((0, 1), (2, 3))
_CALLS = {
    "open": _Call((2, None), _PLAIN, True, 1),
    "openat": _Call((257, 56), _AT, True, 2),
    "creat": _Call((85, None), _PLAIN, True),
    "truncate": _Call((76, 45), _PLAIN, True),
    "chmod": _Call((90, None), _PLAIN, True),
    "fchmodat": _Call((268, 53), _AT, True),
    "rename": _Call((82, None), _TWO),
    "renameat": _Call((264, 38), _TWO_AT),
    "renameat2": _Call((316, 276), _TWO_AT),
    "link": _Call((86, None), _TWO),
    "linkat": _Call((265, 37), _TWO_AT),
    "symlink": _Call((88, None), ((None, 1),)),
    "symlinkat": _Call((266, 36), ((1, 2),)),
    "mkdir": _Call((83, None), _PLAIN),
    "mkdirat": _Call((258, 34), _AT),
    "mknod": _Call((133, None), _PLAIN),
    "mknodat": _Call((259, 33), _AT),
    "rmdir": _Call((84, None), _PLAIN),
    "unlink": _Call((87, None), _PLAIN),
    "unlinkat": _Call((263, 35), _AT),
}
_WITHHELD = (425, 437, 452)  # io_uring_setup, openat2 and fchmodat2, without which programs use the calls above
# Each machine's column in `numbers`, its AUDIT_ARCH, and its number for seccomp(2).
_MACHINES = {"x86_64": (0, 0xC000003E, 317), "aarch64": (1, 0xC00000B7, 277)}
_OLDEST_KERNEL = [5, 8]  # the first that says when a filter's last process has gone

_LOAD, _IF_EQUAL, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x45, 0x06
_ALLOW, _ASK, _FAIL = 0x7FFF0000, 0x7FC00000, 0x00050000
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_SET_FILTER, _NEW_LISTENER, _PR_SET_NO_NEW_PRIVS = 1, 8, 38
_RECEIVE, _ANSWER, _GO_ON = 0xC0502100, 0xC0182101, 1
_NOTICE, _REPLY = struct.Struct("=QIIiIQ6Q"), struct.Struct("=QqiI")
_AT_FDCWD, _PATH_MAX = -100, 4096


def can_guard() -> bool:
    system = os.uname()
    version = [int(number) for number in re.findall(r"\d+", system.release)[:2]]
    return system.sysname == "Linux" and system.machine in _MACHINES and version >= _OLDEST_KERNEL


@contextmanager
def guarding(protected: Collection[Path]) -> Iterator[Callable[[], None]]:
    """What a child that starts in this block calls before `exec`. It does nothing where the kernel cannot ask."""
    if not can_guard():
        yield lambda: None
        return
    column, architecture, seccomp = _MACHINES[os.uname().machine]
    calls = {number: name for name, call in _CALLS.items() if (number := call.numbers[column]) is not None}
    steps = _filter(architecture, calls)
    code = ctypes.create_string_buffer(b"".join(struct.pack("=HBBI", *step) for step in steps))
    program, libc = struct.pack("HP", len(steps), ctypes.addressof(code)), ctypes.CDLL(None)
    folders = [path.stat() for path in protected if path.exists()]
    ours, theirs = socket.socketpair()

    def enter() -> None:
        libc.prctl(*map(ctypes.c_long, (_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)))
        if (listener := libc.syscall(*map(ctypes.c_long, (seccomp, _SET_FILTER, _NEW_LISTENER)), program)) >= 0:
            socket.send_fds(theirs, [b"."], [listener])

    with ours, theirs:
        yield enter
        theirs.close()
        ours.setblocking(False)
        with suppress(BlockingIOError):
            for listener in socket.recv_fds(ours, 1, 1)[1]:
                os.set_inheritable(listener, False)
                asyncio.get_running_loop().add_reader(listener, _answer, listener, calls, folders)


def _filter(architecture: int, calls: dict[int, str]) -> list[tuple[int, int, int, int]]:
    """The filter's instructions: an operation, how many to skip if true and if false, and an operand."""
    allow, ask = (_RETURN, 0, 0, _ALLOW), (_RETURN, 0, 0, _ASK)
    steps = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, architecture), allow, (_LOAD, 0, 0, 0)]
    for number in _WITHHELD:
        steps += [(_IF_EQUAL, 0, 1, number), (_RETURN, 0, 0, _FAIL | errno.ENOSYS)]
    for number, name in calls.items():
        flags = _CALLS[name].flags
        body = [ask] if flags is None else [(_LOAD, 0, 0, 16 + 8 * flags), (_IF_ANY_BIT, 0, 1, _WRITING), ask, allow]
        steps += [(_IF_EQUAL, 0, len(body), number), *body]
    return [*steps, allow]


def _answer(listener: int, calls: dict[int, str], folders: list[os.stat_result]) -> None:
    poll = select.poll()
    poll.register(listener, select.POLLIN)
    events = sum(event for _, event in poll.poll(0))
    if events & select.POLLIN:
        with suppress(OSError):  # the caller was killed or interrupted meanwhile
            fcntl.ioctl(listener, _RECEIVE, notice := bytearray(_NOTICE.size))
            id, pid, _, number, _, _, *arguments = _NOTICE.unpack(notice)
            refused = _changes(folders, pid, calls[number], arguments)
            fcntl.ioctl(listener, _ANSWER, _REPLY.pack(id, 0, *((-errno.EACCES, 0) if refused else (0, _GO_ON))))
    elif events & select.POLLHUP:
        asyncio.get_running_loop().remove_reader(listener)
        os.close(listener)


def _changes(folders: list[os.stat_result], pid: int, name: str, arguments: list[int]) -> bool:
    """Whether that call of that process would change something under one of the folders."""
    call = _CALLS[name]
    for start, address in call.paths:
        with suppress(OSError, OverflowError, ValueError):
            descriptor = _AT_FDCWD if start is None else ctypes.c_int(arguments[start]).value
            path = _path(pid, descriptor, arguments[address])
            if name.startswith("mkdir") and os.path.lexists(path):
                return False  # `mkdir -p` expects to be told that it exists
            real = Path(os.path.realpath(path if call.follows else path.parent))
            around = (each.stat() for each in (real, *real.parents) if os.path.exists(each))
            if any(os.path.samestat(each, folder) for each in around for folder in folders):
                return True
    return False


def _path(pid: int, descriptor: int, address: int) -> Path:
    """A path in a process's memory, in a form that means the same to the runner."""
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        given = os.fsdecode(os.pread(memory.fileno(), _PATH_MAX, address).partition(b"\0")[0])
    given = re.sub(r"^/proc/(thread-)?self/|^/dev/(?=fd/)", f"/proc/{pid}/", given)
    return Path(f"/proc/{pid}", "cwd" if descriptor == _AT_FDCWD else f"fd/{descriptor}", given)
