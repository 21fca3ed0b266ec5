"""Queries on users, and on what they may use and have used."""
