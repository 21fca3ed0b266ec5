"""Takes times inside a container, and prints them as JSON. It is sent as text, so it stands alone."""

import http.client
import json
import os
import subprocess
import sys
import time
from urllib.parse import urlsplit


def first_byte(count, url):
    """Calls of about the size of a harness's first, on one connection."""
    target = urlsplit(url)
    messages = [{"role": "user", "content": "Look at this code. " * 3000}]
    body = json.dumps({"model": "claude-sonnet-4-6", "max_tokens": 100, "stream": True, "messages": messages}).encode()
    headers = {"content-type": "application/json", "x-api-key": os.environ.get("SANDBOXD_TOKEN", "fake")}
    connection, times = http.client.HTTPConnection(target.netloc), []
    for _ in range(count + 1):
        began = time.perf_counter()
        connection.request("POST", f"{target.path}/v1/messages", body, headers)
        response = connection.getresponse()
        first = response.read(1)
        times.append(time.perf_counter() - began)
        rest = response.read()
        assert response.status == 200, first + rest
    return times[1:]


def mcp_call(count, url, key=""):
    """Calls of a tool, in one session and on one connection."""
    target = urlsplit(url)
    headers = {"content-type": "application/json", "accept": "application/json, text/event-stream", "x-key": key}
    headers["authorization"] = f"Bearer {os.environ.get('SANDBOXD_TOKEN')}"
    connection, times = http.client.HTTPConnection(target.netloc), []

    def send(**message):
        connection.request("POST", target.path, json.dumps({"jsonrpc": "2.0", **message}).encode(), headers)
        response = connection.getresponse()
        if session := response.getheader("mcp-session-id"):
            headers["mcp-session-id"] = session
        return response.read()

    hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "probe", "version": "0"}}
    send(id=0, method="initialize", params=hello)
    headers["mcp-protocol-version"] = hello["protocolVersion"]
    send(method="notifications/initialized")
    for number in range(1, count + 2):
        began = time.perf_counter()
        answer = send(id=number, method="tools/call", params={"name": "echo", "arguments": {"message": "hello"}})
        times.append(time.perf_counter() - began)
        assert b"Echo: hello" in answer, answer
    return times[1:]


def commands(count):
    def run(*argv):
        began = time.perf_counter()
        subprocess.run(argv, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)
        return time.perf_counter() - began

    pairs = [(run("sandboxd", "thread", "list"), run("python", "-c", "pass")) for _ in range(count + 1)]
    return list(zip(*pairs[1:], strict=True))


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](int(sys.argv[2]), *sys.argv[3:])))
