"""Attachments as the MCP tools take and show them."""

import base64
from typing import Annotated

from mcp.types import ImageContent, TextContent
from pydantic import BaseModel, Field

from sandboxd.client import Thread
from sandboxd.client.attachments import File
from sandboxd.client.delegator import Delegator
from sandboxd.errors import Invalid, NotFound
from sandboxd.rules.attachments import MOST_FILES, OTHER


class Content(BaseModel):
    name: str
    text: str | None = None
    data: str | None = Field(default=None, description="Base64, in place of `text`.")


Attach = Annotated[
    list[str | Content] | None,
    Field(description="Files and images for it: paths or, over HTTP, contents.", max_length=MOST_FILES),
]


def files(me: Delegator, attach: list[str | Content] | None) -> list[File]:
    return [me.path_of(each) if isinstance(each, str) else (each.name, _bytes(each)) for each in attach or ()]


def _bytes(content: Content) -> bytes:
    if (content.text is None) == (content.data is None):
        raise Invalid("attachment", f"give attachment {content.name} either `text` or `data`")
    if content.text is not None:
        return content.text.encode(errors="replace")
    try:
        return base64.b64decode("".join((content.data or "").split()), validate=True)
    except ValueError:
        raise Invalid("attachment", f"the `data` of attachment {content.name} is not base64") from None


def show(thread: Thread, name: str | None, most_characters: int) -> TextContent | ImageContent:
    """The latest attachment of this name, or with no name the list of them."""
    listed = thread.attachments()
    if name is None:
        lines = "\n".join(f"{each['name']} ({each['size']} bytes)" for each in listed)
        return TextContent(text=lines[-most_characters:] or "It has no attachments.")
    found = next((each for each in reversed(listed) if name in (each["id"], each["name"])), None)
    if found is None:
        raise NotFound("unknown_attachment", f"{thread.id} has no attachment {name}; leave the name out to list them")
    content = thread.attachment(found["id"])
    if found["media_type"] != OTHER:
        return ImageContent(data=base64.b64encode(content).decode(), mime_type=found["media_type"])
    if len(content) > most_characters or b"\0" in content:
        return TextContent(text=f"It is long or binary. Save it: sandboxd thread attachments {thread.id} {found['id']}")
    return TextContent(text=content.decode("utf-8-sig", errors="replace"))
