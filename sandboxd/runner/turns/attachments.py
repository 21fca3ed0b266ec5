"""Fetches a thread's attachments into the sandbox, outside the workspace, and tells its agent where they are."""

import asyncio
import os
from collections.abc import Iterable
from pathlib import Path

from sandboxd.errors import Invalid, Problem
from sandboxd.harnesses import Harness
from sandboxd.harnesses.images import Image
from sandboxd.rules.attachments import MOST_FILES, OTHER, is_plain_name
from sandboxd.rules.event_types import Attachment
from sandboxd.rules.link_messages import MessageText
from sandboxd.runner.context import Context


class Attachments:
    """The attachments of one thread. They lie in the spool's folder, which no thread can write to."""

    def __init__(self, context: Context, thread_id: str, token: str) -> None:
        self._folder, self._url = context.settings.spool / "attachments", context.tunnels.url("api")
        self._thread_id, self._token = thread_id, token

    def path(self, file: Attachment) -> Path:
        if not (is_plain_name(file["id"]) and is_plain_name(file["name"])):
            raise Invalid("attachment", f"{file['name']!r} cannot name an attachment.")
        return self._folder / file["id"] / file["name"]

    async def fetch(self, files: Iterable[Attachment]) -> None:
        """Fetch those that are not here yet, or not any more."""
        for file in files:
            if not self.path(file).exists():
                await asyncio.to_thread(self._download, file)

    def _download(self, file: Attachment) -> None:
        from sandboxd.client.api import Api  # Most threads never need it.

        path = self.path(file)
        try:
            with Api(self._url, self._token) as api:
                content = api.download("/threads/{}/attachments/{}", self._thread_id, file["id"])
        except Problem as problem:
            raise Problem("attachment", f"The attachment {file['name']} was not fetched: {problem.message}") from None
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = self._folder / f"draft-{os.urandom(6).hex()}"
        try:
            draft.write_bytes(content)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)

    async def hand_over(self, harness: Harness, message: MessageText) -> str:
        """Give an agent's harness the images of a message, and return its text with the paths of all its files."""
        if not (files := message.get("attachments")):
            return message["text"]
        await self.fetch(files)
        images = [Image(self.path(file), file["media_type"]) for file in files if file["media_type"] != OTHER]
        harness.attach(message["id"], images[-MOST_FILES:])
        paths = "".join(f"\n{self.path(file)}" for file in files)
        return f"{message['text']}\n\n[sandboxd] Attached files, outside the repository:{paths}"

    def variables(self, messages: Iterable[MessageText]) -> dict[str, str]:
        """What tells a script of its files, since its text is no place for that."""
        paths = [str(self.path(file)) for message in messages for file in message.get("attachments", ())]
        return {"SANDBOXD_ATTACHMENTS": "\n".join(paths)} if paths else {}
