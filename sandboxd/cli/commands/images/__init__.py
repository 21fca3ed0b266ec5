"""Build the container images.

Example:
  sandboxd images build
"""
