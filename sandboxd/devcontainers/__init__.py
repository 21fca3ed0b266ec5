"""Reads what a repository says of its own environment: devcontainer.json, compose files and lock files.

Nothing here sees the machine that it runs on. It gets a repository's files and a project's plain variables.
"""
