"""Supervise delegation: agents, overrides, placement and the emergency stop.

Example:
  sandboxd subagents agents
"""
