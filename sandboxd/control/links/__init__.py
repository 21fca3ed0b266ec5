"""What crosses the link to a runner, and how replicas share links."""
