"""Starting, keeping and removing sandboxes, and what callers do with them."""
