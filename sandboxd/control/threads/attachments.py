"""Stores the files that come with a message and the images that tools return, and gives them back."""

import base64
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from sandboxd.control.auth.authorize import ThreadGrant
from sandboxd.control.requests import NewAttachment
from sandboxd.control.spend.space import StorageSpace
from sandboxd.errors import Invalid, NotFound, TooLarge
from sandboxd.rules import attachments as rules
from sandboxd.rules.event_types import Attachment, ImageReturned, ToolImage
from sandboxd.rules.trees import messages
from sandboxd.rules.trees.thread import Message, Thread
from sandboxd.store.base import Store, Tx
from sandboxd.store.trees import StoredTree
from sandboxd.store.work import attachments, blobs


@dataclass(frozen=True)
class Incoming:
    """The files of one message, checked and decoded: each one's name and content."""

    files: Sequence[tuple[str, bytes]]

    def tell(self, tree: StoredTree, thread: Thread, text: str, sender: Thread | None, *, now: bool = False) -> Message:
        """Accept the message, and store its files in the same transaction, as part of the thread's user's storage."""
        stored = [_put(tree.tx, thread.user, name, content) for name, content in self.files]
        message = messages.tell(tree, thread, text, sender, stored, now=now)
        attachments.add(tree.tx, thread.id, message.seq, stored)
        return message


async def receive(space: StorageSpace, given: Sequence[NewAttachment]) -> Incoming:
    files = []
    for file in given:
        if not rules.is_plain_name(file.name):
            fix = f"a file's name alone, of at most {rules.NAME_BYTES} bytes, with no folder or control character"
            raise Invalid("attachment", f"{file.name[:100]!a} cannot name an attachment; give {fix}")
        try:
            files.append((file.name, base64.b64decode("".join(file.data.split()), validate=True)))
        except ValueError:
            raise Invalid("attachment", f"the `data` of attachment {file.name} is not base64") from None
    if (size := sum(len(content) for _, content in files)) > (limit := space.limits.attachments):
        raise TooLarge(
            "too_large",
            f"the attachments are over {limit} bytes together (limits.attachments); "
            "copy larger files with `sandboxd sandbox cp`",
        )
    if files:
        await space.store.require_room(size)
    return Incoming(files)


def _put(tx: Tx, user: str, name: str, content: bytes) -> Attachment:
    return Attachment(
        id=blobs.put(tx, user, content), name=name, media_type=rules.media_type(content), size=len(content)
    )


def keep_tool_image(tree: StoredTree, thread: Thread, reported: ImageReturned, at: float, turn: int) -> None:
    """Store and log an image that a runner reports, unless it is none or the thread's log has reached its limit."""
    content = b""
    with suppress(ValueError):
        content = base64.b64decode(reported["base64"])
    kind = rules.media_type(content)
    if kind == rules.OTHER or len(content) > rules.LARGEST_TOOL_IMAGE or thread.log_bytes > tree.limits.log:
        return
    seq = thread.last_seq + 1
    image = _put(tree.tx, thread.user, f"image-{seq}.{kind.removeprefix('image/')}", content)
    attachments.add(tree.tx, thread.id, seq, [image], from_tool=True)
    event = ToolImage(type="tool.image", call_id=reported["call_id"], attachment=image)
    tree.log_reported(thread, event, at, turn, len(reported["base64"]))


def listing(tx: Tx, grant: ThreadGrant) -> list[Attachment]:
    return attachments.of_thread(tx, grant.require("read").id, from_tools=True)


async def fetch(store: Store, grant: ThreadGrant, attachment_id: str) -> tuple[Attachment, AsyncIterator[bytes]]:
    """One of a thread's attachments, and its content."""
    thread = grant.require("read")
    if found := await store.read(attachments.find, thread.id, attachment_id):
        return found, blobs.read(store, found["id"])
    raise NotFound(
        "unknown_attachment",
        f"thread {thread.id} has no attachment {attachment_id}; see `sandboxd thread attachments {thread.id}`",
    )
