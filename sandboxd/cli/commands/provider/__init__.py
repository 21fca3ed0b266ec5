"""See which harnesses and models this installation can run.

Example:
  sandboxd provider models claude
"""
