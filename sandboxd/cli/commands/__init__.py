"""Run coding agents in sandboxes, and let them delegate to each other.

Example:
  sandboxd run "Fix the failing test"
"""
