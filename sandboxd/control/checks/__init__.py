"""What a thread's result is held to: a check command and a schema for its answer."""
