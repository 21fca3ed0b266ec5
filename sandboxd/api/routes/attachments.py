"""The files that came with a thread's messages, and the images that its tools returned."""

from typing import Annotated
from urllib.parse import quote

from fastapi import APIRouter, Path
from fastapi.responses import StreamingResponse

from sandboxd.api.deps import ReadThread, ThePlane
from sandboxd.control.threads import attachments
from sandboxd.control.views import Items, View

router = APIRouter()

_AS_DATA = {  # Whatever the file holds, no browser runs it or shows it as a page of ours.
    "Content-Security-Policy": "default-src 'none'; sandbox",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class AttachmentView(View):
    id: str
    name: str
    media_type: str
    """That of a PNG, JPEG, GIF or WebP image, or else `application/octet-stream`."""
    size: int


@router.get("/threads/{id}/attachments")
async def list_attachments(plane: ThePlane, grant: ReadThread) -> Items[AttachmentView]:
    """The files of its messages and the images that its tools returned, oldest first."""
    found = await plane.store.read(attachments.listing, grant)
    return Items(items=[AttachmentView(**each) for each in found], next_cursor=None)


@router.get("/threads/{id}/attachments/{attachment_id}", response_class=StreamingResponse)
async def get_attachment(
    plane: ThePlane, grant: ReadThread, attachment_id: Annotated[str, Path(max_length=200)]
) -> StreamingResponse:
    """The content, always as a download."""
    found, content = await attachments.fetch(plane.store, grant, attachment_id)
    headers = _AS_DATA | {
        "Content-Disposition": f"attachment; filename*=UTF-8''{quote(found['name'], safe='')}",
        "Content-Length": str(found["size"]),
    }
    return StreamingResponse(content, media_type=found["media_type"], headers=headers)
