"""People on a test server."""

import uuid


def person(server, role="member", *, projects=(), **fields):
    """A new user's client, with their `name` and its `token_id`."""
    name = f"{role}-{uuid.uuid4().hex[:8]}"
    server.post("/users", name=name, role=role, **fields)
    for project in projects:
        server.call("PUT", f"/projects/{project}/members/{name}")
    return with_new_token(server, name)


def with_new_token(server, name, **fields):
    made = server.post("/tokens", user=name, **fields)
    client = server.as_token(made["token"])
    client.name, client.token_id = name, made["id"]
    return client
