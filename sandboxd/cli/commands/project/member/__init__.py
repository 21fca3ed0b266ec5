"""Manage who may work in a project.

Example:
  sandboxd project member add shop ada
"""
