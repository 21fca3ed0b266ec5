"""A module for each subject. Each has a `router`, which is served under /v1, or a `root_router`."""
