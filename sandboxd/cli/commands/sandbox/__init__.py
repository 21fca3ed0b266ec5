"""Create sandboxes, and work in them directly.

Example:
  sandboxd sandbox create --project shop
"""
