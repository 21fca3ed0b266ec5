"""Tables, queries and migrations: the same code for SQLite and PostgreSQL."""
