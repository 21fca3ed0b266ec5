"""A scripted stand-in for a model API, so that the demo and the tests can drive real harnesses with no key."""

from sandboxd.scripted.conversation import Message, Request
from sandboxd.scripted.server import ScriptedModel
from sandboxd.scripted.steps import Call, Fail, Run, Say, Step, Write, script

__all__ = ["Call", "Fail", "Message", "Request", "Run", "Say", "ScriptedModel", "Step", "Write", "script"]
