"""A sandbox's side of checkpoints: a workspace is frozen at once, packed afterwards, and can be put back in place.

A checkpoint of files is a snapshot that leaves out whatever the one before it holds, with `private.layer` in the place
of `private.tar`. A checkpoint of a conversation is one layer. The server joins a chain of either into a whole.
"""

NO_FILES = "none"
"""The id of a workspace that has always been empty. It has no piece."""
MOST_FROM_SETUP = 200
"""Past this many, the new files that set-up wrote are treated like ignored ones."""
