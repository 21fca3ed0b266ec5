"""Checkpoints: storing them, and the diffs, forks, rewinds and recoveries that read them."""
