"""Agent definitions, their overrides, and the instructions that every harness gets."""

from sandboxd.agents import claude_agents
from sandboxd.agents.definition import Definition
from sandboxd.agents.files import DirectoryFiles, Files, SnapshotFiles
from sandboxd.agents.policy import enforceable
from sandboxd.agents.prompt import instructions
from sandboxd.agents.roster import Layer, Roster

__all__ = [
    "Definition",
    "DirectoryFiles",
    "Files",
    "Layer",
    "Roster",
    "SnapshotFiles",
    "claude_agents",
    "enforceable",
    "instructions",
]
