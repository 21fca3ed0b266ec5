"""The only way out of a sandbox: model calls, git and allowed hosts."""
