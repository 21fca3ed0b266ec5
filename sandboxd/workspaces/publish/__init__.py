"""Showing a thread's work, pushing it, and opening its pull request."""
