"""A scripted stand-in for a model API, so that the demo and the tests can drive real harnesses with no key.

`ScriptedModel` is the server. It answers each request with a step (`Say`, `Run`, `Write`, `Look`, `Call` or `Fail`),
taken from a rule or from a `script` in the prompt, and keeps each `Request`. docs/harnesses.md has an example.
"""

from sandboxd.scripted.conversation import Message, Request
from sandboxd.scripted.server import ScriptedModel
from sandboxd.scripted.steps import PNG, Call, Fail, Look, Mcp, Run, Say, Step, Write, script
from sandboxd.scripted.wire import Usage

__all__ = [
    "PNG",
    "Call",
    "Fail",
    "Look",
    "Mcp",
    "Message",
    "Request",
    "Run",
    "Say",
    "ScriptedModel",
    "Step",
    "Usage",
    "Write",
    "script",
]
