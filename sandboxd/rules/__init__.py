"""Types and pure rules: threads, turns, events and limits. Nothing here does I/O."""
