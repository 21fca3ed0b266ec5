"""The REST API. It translates, and has no rule of its own."""
