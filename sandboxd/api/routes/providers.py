"""The harnesses and models that this installation can run."""

from typing import Annotated

from fastapi import APIRouter, Path, Query

from sandboxd.api.deps import ThePlane, Who
from sandboxd.control.views import Items
from sandboxd.models.catalog import ModelInfo, ProviderInfo

router = APIRouter()


@router.get("/providers")
async def list_providers(plane: ThePlane, who: Who) -> Items[ProviderInfo]:
    return Items(items=plane.catalog.providers())


@router.get("/providers/{provider}/models")
async def list_models(
    plane: ThePlane,
    who: Who,
    provider: Annotated[str, Path(max_length=200)],
    word: Annotated[str | None, Query(max_length=200, description="Search all models; `*` lists them all.")] = None,
) -> Items[ModelInfo]:
    return Items(items=plane.catalog.models(provider.lower(), word))
