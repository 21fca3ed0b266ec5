"""sandboxd runs coding agents as threads in container sandboxes."""

__version__ = "0.1.0"
