"""MCP's reference server over HTTP, on loopback and behind a key."""

import os
import socket
import subprocess

from tests.gateway.tools import fetched
from tests.support.docker import free_port, until_it_works

KEY = "mcp-key-7d41c09be2"
KEY_ENV = {"EVERYTHING_KEY": KEY}
# By itself it would listen on every address, and answer anyone.
_LAUNCHER = """
import { Server } from "node:http";
const { listen, emit } = Server.prototype;
Server.prototype.listen = function (port, done) { return listen.call(this, Number(port), "127.0.0.1", done); };
Server.prototype.emit = function (name, request, response, ...rest) {
  if (name !== "request" || request.headers["x-key"] === process.env.EVERYTHING_KEY)
    return emit.call(this, name, request, response, ...rest);
  response.writeHead(401).end();
};
await import(process.argv[1]);
"""


class Everything:
    def __init__(self):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}/mcp"
        self.config = {"url": self.url, "headers_env": {"x-key": "EVERYTHING_KEY"}}

    def __enter__(self):
        folder = fetched("mcp/node_modules/@modelcontextprotocol/server-everything/dist", "setup")
        self._process = subprocess.Popen(
            ["node", "--input-type=module", "--eval", _LAUNCHER, folder / "transports/streamableHttp.js"],
            env={"PATH": os.environ["PATH"], "PORT": str(self.port), **KEY_ENV},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        until_it_works(lambda: socket.create_connection(("127.0.0.1", self.port)).close())
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()
