"""`sandbox exec`, `cp`, `shell` and `port-forward`, through a real server into a real container."""

import hashlib
import json
import os
import pty
import select
import signal
import socket
import subprocess
import termios
from contextlib import contextmanager

import httpx
import psutil
import pytest

from sandboxd.client import Client, access
from sandboxd.errors import Forbidden, Invalid, NotFound, Unauthorized
from tests.support.server import SANDBOXD, eventually

UPLOAD = 160 * 2**20


@pytest.fixture(scope="module")
def server(start_module_server):
    return start_module_server({"limits": {"upload": UPLOAD}})


@pytest.fixture(scope="module")
def thread(server):
    return server.run("true")


@pytest.fixture(scope="module")
def box(thread):
    return thread["sandbox_id"]


@pytest.fixture
def client(server):
    with Client(server.url, server.token) as client:
        yield client


@contextmanager
def running(server, *args, **streams):
    env = {**server.base_env, "SANDBOXD_URL": server.url, "SANDBOXD_TOKEN": server.token}
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, **streams}
    with subprocess.Popen([SANDBOXD, "sandbox", *map(str, args)], env=env, **streams) as process:
        try:
            yield process
        finally:
            process.kill()


def peak_mib(pid):
    with open(f"/proc/{pid}/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1024


def is_running(server, box, command):
    return server.exec(box, f"pgrep -fx '{command}'")["exit_code"] == 0


def read_until(fd, text):
    seen = b""
    while text not in seen:
        assert select.select([fd], [], [], 60)[0], seen
        seen += os.read(fd, 4096)
    return seen


def test_exec_gives_both_streams_and_the_status(server, thread):
    script = "pwd; echo $A >&2; cat; exit 7"
    done = server.cli("sandbox", "exec", thread["id"][:-2], "--cwd", "/tmp", "-e", "A=b=c", "--", "sh", "-c", script)
    assert (done.returncode, done.stdout, done.stderr) == (7, "/tmp\n", "b=c\n")
    done = server.cli("sandbox", "exec", thread["sandbox_id"], "--json", "nope")
    lines = [json.loads(line) for line in done.stdout.splitlines()]
    assert lines == [{"stream": "stderr", "text": "nope: No such file or directory\n"}, {"exit_code": 127}]


def test_exec_streams_exact_bytes_as_they_come(server, box):
    with running(server, "exec", box, "-i", "cat") as process:
        os.write(process.stdin.fileno(), b"\x1b[31m\xff\n")
        assert read_until(process.stdout.fileno(), b"\n") == b"\x1b[31m\xff\n"
        data = os.urandom(8 * 2**20)
        assert process.communicate(data)[0] == data
        assert process.returncode == 0


def test_exec_sends_no_control_sequence_to_a_terminal(server, box):
    ours, theirs = pty.openpty()
    with running(server, "exec", box, "printf", r"\033]0;title\007\033[2Jplain\n", stdout=theirs):
        assert read_until(ours, b"\n") == b"plain\r\n"
    os.close(ours), os.close(theirs)


def test_interrupting_exec_kills_the_command_also_with_input_backed_up(server, box):
    script = "setsid sleep 701 & sleep 1; echo up; wait"  # It speaks once its input has backed up.
    with (
        open("/dev/zero") as zeros,
        running(server, "exec", box, "-i", "--", "sh", "-c", script, stdin=zeros) as process,
    ):
        read_until(process.stdout.fileno(), b"up")
        eventually(lambda: is_running(server, box, "sleep 701"))
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
    eventually(lambda: not is_running(server, box, "sleep 701"))


def test_a_reader_that_stalls_holds_the_command_back(server, box):
    before = peak_mib(server.process.pid)
    with running(server, "exec", box, "yes") as process:
        read_until(process.stdout.fileno(), b"y")
        written = "awk '/wchar/ {print $2}' /proc/$(pgrep -x yes)/io"
        eventually(lambda: len(set(server.exec(box, f"{written}; sleep .3; {written}")["stdout"].split())) == 1, 20)
        assert peak_mib(server.process.pid) < before + 40
        process.stdout.close()
        assert process.wait(60) == 141
    eventually(lambda: not is_running(server, box, "yes"))


def test_a_shell_follows_the_window_takes_ctrl_c_and_restores_the_terminal(server, box):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(ours, (30, 100))
    modes = termios.tcgetattr(theirs)
    server.exec(box, "echo 'import os, time\nwhile 1: print(os.get_terminal_size()); time.sleep(.05)' >/tmp/size.py")
    with running(server, "shell", box, stdin=theirs, stdout=theirs) as process:
        read_until(ours, b"/workspace")
        os.write(ours, b"python3 /tmp/size.py\r")
        read_until(ours, b"columns=100, lines=30")
        termios.tcsetwinsize(ours, (40, 120))
        process.send_signal(signal.SIGWINCH)
        read_until(ours, b"columns=120, lines=40")
        os.write(ours, b"\x03")
        assert b"KeyboardInterrupt" in read_until(ours, b"/workspace$")
        os.write(ours, b"exit 5\r")
        assert process.wait(60) == 5
    assert termios.tcgetattr(theirs) == modes
    os.close(ours), os.close(theirs)
    assert "needs a terminal" in server.cli("sandbox", "shell", box).stderr


def test_a_folder_goes_in_and_comes_back_the_same(server, box, tmp_path):
    source = tmp_path / "my app"
    (source / "empty").mkdir(parents=True)
    (source / ("ü" * 100)).write_bytes(bytes(range(256)))
    (source / "-run.sh").write_text("echo ran")
    (source / "-run.sh").chmod(0o755)
    (source / "link").symlink_to("/etc/passwd")
    assert server.cli("sandbox", "cp", source, f"{box}:in/").returncode == 0
    assert server.exec(box, "'in/my app/-run.sh'")["stdout"] == "ran\n"
    assert server.cli("sandbox", "cp", f"{box}:in/my app", tmp_path / "back").returncode == 0
    assert subprocess.run(["diff", "-r", "--no-dereference", source, tmp_path / "back"]).returncode == 0
    assert (tmp_path / "back/-run.sh").stat().st_mode & 0o100


def test_a_large_file_takes_no_memory_and_one_over_the_limit_leaves_nothing(server, box, tmp_path):
    with (tmp_path / "big").open("wb") as file:
        file.truncate(150 * 2**20)
        file.write(os.urandom(2**20))
    before = peak_mib(server.process.pid)
    for ends in [(tmp_path / "big", f"{box}:/tmp/big"), (f"{box}:/tmp/big", tmp_path / "back")]:
        with running(server, "cp", *ends) as process:
            resident = []
            eventually(lambda: resident.append(psutil.Process(process.pid).memory_info().rss) or process.poll() == 0)  # noqa: B023
            assert max(resident) < 80 * 2**20
    assert peak_mib(server.process.pid) < before + 40
    with (tmp_path / "big").open("rb") as sent, (tmp_path / "back").open("rb") as back:
        assert hashlib.file_digest(sent, "sha1").digest() == hashlib.file_digest(back, "sha1").digest()
    (tmp_path / "back").unlink()

    os.truncate(tmp_path / "big", UPLOAD * 2)
    server.exec(box, "rm /tmp/big; mkdir /tmp/over")
    done = server.cli("sandbox", "cp", tmp_path / "big", f"{box}:/tmp/over")
    assert (done.returncode, "limits.upload" in done.stderr) == (2, True)
    assert server.exec(box, "ls -A /tmp/over")["stdout"] == ""


def test_a_copy_that_cannot_be_made_says_why(server, box, tmp_path):
    (tmp_path / "a").write_text("a")
    server.exec(box, "mkdir locked && head -c 3000000 /dev/zero >locked/a && touch locked/b && chmod 0 locked/b")
    for source, destination, cause in [
        (f"{box}:nothing", tmp_path, "cannot read nothing: No such file"),
        (tmp_path / "nothing", f"{box}:", "nothing: No such file"),
        (tmp_path / "a", f"{box}:/usr/a", "cannot write /usr/a: Read-only file system"),
        (f"{box}:locked", tmp_path, "broke off"),
        (tmp_path / "a", tmp_path / "b", "exactly one side"),
    ]:
        done = server.cli("sandbox", "cp", source, destination)
        assert done.returncode
        assert cause in done.stderr


def test_port_forward_reaches_an_agents_app(server, thread, box):
    digest = "import socket as s; c = s.create_server(('', 8001)).accept()[0]"
    digest += "; c.sendall(b'%d' % len(c.makefile('rb').read()))"
    server.tell(thread, f'seq 500000 >page; python3 -m http.server -b 127.0.0.1 8000 & python3 -c "{digest}" &')
    eventually(lambda: server.exec(box, "curl -sI localhost:8000 && grep 1F41 /proc/net/tcp")["exit_code"] == 0)
    with running(
        server, "port-forward", box, "0:8000", "0:8001", "0:8002", "--json", stderr=subprocess.PIPE
    ) as process:
        web, counter, closed = (json.loads(process.stdout.readline())["url"] for _ in range(3))
        for _ in range(3):
            assert httpx.get(f"{web}/page", trust_env=False).text == "".join(f"{n + 1}\n" for n in range(500_000))
        with socket.create_connection(("127.0.0.1", httpx.URL(counter).port)) as connection:
            connection.sendall(b"x" * 3_000_000)
            connection.shutdown(socket.SHUT_WR)
            assert connection.makefile("rb").read() == b"3000000"
        with pytest.raises(httpx.TransportError):
            httpx.get(closed, trust_env=False)
        assert b"Nothing listens on port 8002" in process.stderr.readline()
    server.stop(thread)


def test_only_a_person_who_may_use_the_sandbox_gets_in(server, thread, box, tmp_path):
    for token, id, refusal in [
        ("wrong", box, Unauthorized),
        (server.token_of(thread), box, Forbidden),
        (server.token, "ffffffff", NotFound),
    ]:
        with Client(server.url, token) as client:
            with pytest.raises(refusal):
                access.Process(client, id, ["true"])
            with pytest.raises(refusal):
                access.forward(client, id, 8000, socket.socket())
            with pytest.raises(refusal):
                access.download(client, id, ".", str(tmp_path))
            with pytest.raises(refusal):
                access.upload(client, id, str(tmp_path), ".")


@pytest.mark.parametrize(("argv", "options", "cause"), [([], {}, "argv"), (["true"], {"cwd": "nowhere"}, "no folder")])
def test_a_bad_command_is_refused(client, box, argv, options, cause):
    with pytest.raises(Invalid, match=cause), access.Process(client, box, argv, **options) as process:
        list(process)
