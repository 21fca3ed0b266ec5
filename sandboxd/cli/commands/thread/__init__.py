"""Start, follow, steer and stop threads.

Example:
  sandboxd thread spawn --provider codex --prompt "Review the last commit" --wait
"""
