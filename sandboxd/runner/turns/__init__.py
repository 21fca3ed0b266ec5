"""What a runner does around the turns of a thread."""
