"""Queries on saved, carried and pushed work."""
