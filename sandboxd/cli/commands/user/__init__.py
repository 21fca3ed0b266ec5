"""Manage the people who may use this server.

Example:
  sandboxd user add ada --project shop
"""
