"""Manage access tokens.

Example:
  sandboxd token create --user ada --days 30
"""
