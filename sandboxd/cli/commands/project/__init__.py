"""Manage the repositories that sandboxes start from.

Example:
  sandboxd project add acme/shop --setup "npm ci"
"""
