"""Finds a checkout's project on the server, and says what a spawn needs to start from that checkout."""

import tempfile
from typing import TypedDict

from sandboxd.checkouts.checkout import Checkout, PushStatus, starts_elsewhere
from sandboxd.client.client import Client
from sandboxd.client.records import Project
from sandboxd.errors import Conflict, Invalid, NotFound


def project_of(client: Client, here: Checkout, wanted: str | None = None) -> tuple[Project, str] | None:
    """The project of a checkout's repository, and the name of the remote that shows it. `wanted` is an id or a name."""
    for remote, url in here.remotes.items():
        try:
            found = [item for item in client.projects(repo=url) if not wanted or wanted in (item.id, item.name)]
        except Invalid:  # an address that no project can have
            continue
        if len(found) > 1:
            names = ", ".join(item.name for item in found)
            raise Conflict("ambiguous", f"several projects have this repository ({names}); name one with --project")
        if found:
            return found[0], remote
    return None


class StartFields(TypedDict, total=False):
    """The fields of `POST /threads` that say what its workspace starts from."""

    project: str | None
    ref: str | None
    pr: str | None
    git: dict[str, str] | None
    carry: str | bool


def spawn_fields(
    client: Client,
    here: Checkout,
    *,
    project: str | None = None,
    ref: str | None = None,
    pr: str | None = None,
    carry: bool = False,
    from_remote: bool = False,
) -> StartFields:
    """What `POST /threads` needs to start from this checkout."""
    fields: StartFields = {"project": project, "ref": ref, "pr": pr, "git": here.identity or None}
    if (found := project_of(client, here, project)) is None:
        if project is None:
            raise NotFound("no_project", "no project has this checkout's remote; add one with `sandboxd project add`")
        if carry:
            raise Invalid("carry", f"no remote of this checkout is the repository of project {project}")
        return fields
    fields["project"] = found[0].id
    if starts_elsewhere(here.branch, ref, pr, carry, from_remote):
        return fields
    refs = client.get("/projects/{}/refs", found[0].id)
    standing = here.standing(found[1], refs["branches"], list(refs["tags"].values()))
    if not (carry or from_remote):
        standing.require_pushed()
    upload: str | bool = _upload(client, here, standing) if carry and standing.unpushed else False
    return fields | {"ref": standing.ref, "carry": upload}


def _upload(client: Client, here: Checkout, standing: PushStatus) -> str:
    import json

    from sandboxd.checkouts.snapshot.packing import pack

    with tempfile.TemporaryFile() as file:
        pack(here.root, file, standing.bases)
        headers = {"Content-Type": "application/x-tar", "Content-Length": str(file.tell())}
        file.seek(0)
        with client.open("POST", "/uploads", body=iter(lambda: file.read(2**18), b""), headers=headers) as answer:
            return str(json.load(answer)["id"])
