"""Project secrets. A value goes in, and no route gives it back."""

from fastapi import APIRouter

from sandboxd.api.deps import ThePlane, TheProject, Who
from sandboxd.control.projects import secrets
from sandboxd.control.projects.secrets import SecretName
from sandboxd.control.requests import Argument, Request
from sandboxd.control.views import Items, View
from sandboxd.rules.ids import timestamp

router = APIRouter()


class NewSecret(Request):
    value: Argument
    setup_only: bool | None = None
    """Whether only the set-up of trusted code gets it. The default is as it was, or no for a new one."""


class SecretView(View):
    name: str
    setup_only: bool
    updated_at: str


@router.get("/projects/{id}/secrets")
async def list_secrets(plane: ThePlane, who: Who, project: TheProject) -> Items[SecretView]:
    rows = await plane.store.read(secrets.listing, who, project)
    return Items(
        items=[
            SecretView(name=row.name, setup_only=row.setup_only, updated_at=timestamp(row.updated_at)) for row in rows
        ]
    )


@router.put("/projects/{id}/secrets/{name}", status_code=204)
async def set_secret(plane: ThePlane, who: Who, project: TheProject, name: SecretName, body: NewSecret) -> None:
    """It becomes a variable of each process that starts in the project's sandboxes, awake ones included."""
    await secrets.put(plane.vault, who, project, name, body.value, body.setup_only)


@router.delete("/projects/{id}/secrets/{name}", status_code=204)
async def remove_secret(plane: ThePlane, who: Who, project: TheProject, name: SecretName) -> None:
    await plane.store.write(secrets.remove, who, project, name)
