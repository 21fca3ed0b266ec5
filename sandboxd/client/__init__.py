"""The Python SDK. It loads only the standard library, so it also works inside every sandbox."""

from sandboxd.client.api import Unreachable
from sandboxd.client.client import Client, Sandbox
from sandboxd.client.records import Environment, Event, ExecResult, Output, Project, Usage
from sandboxd.client.threads import Thread, Unfinished, WaitTimeout
from sandboxd.client.waiting import as_done

__all__ = [
    "Client",
    "Environment",
    "Event",
    "ExecResult",
    "Output",
    "Project",
    "Sandbox",
    "Thread",
    "Unfinished",
    "Unreachable",
    "Usage",
    "WaitTimeout",
    "as_done",
]
