"""Starting threads, and what callers do with them."""
