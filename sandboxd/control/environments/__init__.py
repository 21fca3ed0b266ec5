"""Prepared environments: set-up runs once, and the sandboxes of a project are clones of what it made."""
