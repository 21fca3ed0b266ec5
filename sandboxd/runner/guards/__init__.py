"""What the runner enforces itself, where the kernel would not or would overdo it."""
