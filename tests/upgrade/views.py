"""What a server shows of all that it has stored, and how an upgrade may change that."""

LISTS = ("/threads", "/sandboxes", "/projects", "/users", "/tokens", "/quotas", "/settings")
# Fields that an upgrade may change.
MOVING = {"stats", "next_cursor"}


def read(server):
    """Every view, by its path."""
    views = {path: server.get(path) for path in LISTS}
    views["archived"] = server.get("/threads", status="archived")
    views["usage"] = server.get("/usage", by="model")
    views["audit"] = server.get("/audit", limit=200)["items"][::-1]
    paths = [
        f"/projects/{each['id']}/{view}" for each in views["/projects"]["items"] for view in ("members", "secrets")
    ]
    for thread in views["/threads"]["items"] + views["archived"]["items"]:
        paths += [f"/threads/{thread['id']}{view}" for view in ("", "/turns", "/output", "/tree")]
        views[f"log of {thread['id']}"] = server.events(thread)
    return views | {path: server.get(path) for path in paths}


def losses(before, after, path=""):
    """Each place where `after` lacks or changes something of `before`. It may have new fields, and longer lists."""
    if isinstance(before, dict) and isinstance(after, dict):
        for key in before.keys() - MOVING:
            yield from losses(before[key], after.get(key, "(missing)"), f"{path} {key}")
    elif isinstance(before, list) and isinstance(after, list) and len(before) <= len(after):
        yield from losses(dict(enumerate(before)), dict(enumerate(after)), path)
    elif before != after:
        yield f"{path}: {before!r} became {after!r}"
