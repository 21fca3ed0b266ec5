"""The rules of a delegation tree: its threads, turns, messages and bounds."""
