"""Manage the secret variables of a project's sandboxes.

Example:
  sandboxd project secret set shop NPM_TOKEN --file npm-token.txt
"""
