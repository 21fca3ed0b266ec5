"""Company sign-in from a terminal: the browser comes back to a port on this machine with a code."""

import hashlib
import os
import select
import sys
import time
import webbrowser
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, urlsplit

from sandboxd.cli.output import terminal
from sandboxd.client import Client
from sandboxd.errors import Unauthorized

_SECONDS = 600


def _result(address: str) -> dict[str, str]:
    return {key: value for key, value in parse_qsl(urlsplit(address).query) if key in ("code", "error", "detail")}


def sign_in(client: Client) -> str:
    """Signs in through the browser, and returns a new token.

    The code is of no use without the verifier, which leaves this process only for the server.
    """
    verifier = os.urandom(32).hex()
    result: dict[str, str] = {}

    class Landing(BaseHTTPRequestHandler):
        timeout = 2  # Browsers open connections ahead that they never use.

        def do_GET(self) -> None:
            result.update(_result(self.path))
            self.send_response(200 if result else 404)
            self.send_header("Content-Type", "text/plain")
            self.end_headers()
            self.wfile.write(b"You can close this page, and go back to the terminal.\n")

        def log_message(self, format: str, *args: object) -> None:
            pass

    with HTTPServer(("127.0.0.1", 0), Landing) as listener:
        challenge = hashlib.sha256(verifier.encode()).hexdigest()
        url = f"{client.url}/v1/auth/login?port={listener.server_port}&challenge={challenge}"
        terminal.note(f"Sign in at:\n  {url}\nWith a browser on another machine, paste the address it ends at here.")
        webbrowser.open(url)
        deadline = time.monotonic() + _SECONDS
        sources = [listener.fileno(), *([sys.stdin.fileno()] if sys.stdin.isatty() else [])]
        while not result:
            ready = select.select(sources, [], [], max(0, deadline - time.monotonic()))[0]
            if listener.fileno() in ready:
                listener.handle_request()
            elif ready and (pasted := sys.stdin.readline()):
                result.update(_result(pasted.strip()))
            else:
                raise Unauthorized("sign_in_expired", "nobody signed in; run `sandboxd login` again")
    if "code" not in result:
        raise Unauthorized(result.get("error", "sign_in_failed"), result.get("detail", "the sign-in failed"))
    return str(client.post("/auth/token", code=result["code"], verifier=verifier)["token"])
