"""A thread's events on their way to the control plane: masked, numbered and kept on disk."""
