"""Delegation from where the caller stands: in a thread, or in a folder on a person's machine."""

from __future__ import annotations

import os
from contextlib import contextmanager

from sandboxd.errors import NotFound

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

    from sandboxd.client import Client, Thread


class Delegator:
    """A thread's children are its own. Anyone else gets one external root for each checkout, or for each `key`."""

    def __init__(
        self, client: Client, folder: str | None, own_thread: str | None = None, *, key: str | None = None
    ) -> None:
        self.client = client
        self._folder = folder
        self._own_thread = own_thread
        self._key = key
        self._title = key

    def spawn(
        self,
        prompt: str | None,
        *,
        on_note: Callable[[str], None],
        as_child: bool = False,
        bring: bool = False,
        needs_project: bool = False,
        **fields: Any,
    ) -> Thread:
        """Starts a thread from the caller's checkout. `bring` carries unpushed work; `fields` are those of `spawn`."""
        fields["carry"] = bring or None
        if self._own_thread:
            return self.client.spawn(prompt, **fields)
        if self._folder and not fields.get("side_of"):
            fields |= self._place(self._folder, fields, on_note, needs_project=needs_project)
        if as_child:
            fields["parent_id"] = self.client.spawn(provider="external", key=self._root_key(), title=self._title).id
        return self.client.spawn(prompt, **fields)

    def descendants(self) -> Iterator[Thread]:
        if self._own_thread:
            return self.client.threads()
        root = self._root()
        return (thread for thread in self.client.threads(root_id=root.id) if thread.id != root.id) if root else iter(())

    @contextmanager
    def unread(self) -> Iterator[list[str]]:
        """The external root's notices, which count as read once the block has ended without an error."""
        root = None if self._own_thread else self._root()
        notices = root.inbox() if root and root.raw["unread"] else []
        yield [notice["text"] for notice in notices]
        if root:
            root.mark_read([notice["id"] for notice in notices])

    def _root(self) -> Thread | None:
        return next(self.client.threads(key=self._root_key(), page_size=1), None)

    def _root_key(self) -> str:
        if self._key is None:
            import hashlib

            folder = os.path.realpath(self._folder or ".")
            top = _top_of_checkout(folder) or folder
            # The inode tells apart machines that use the same path. A host's name would not do: a laptop's changes.
            self._key = hashlib.sha256(os.fsencode(f"{top}:{os.stat(top).st_ino}")).hexdigest()[:32]
            self._title = os.path.basename(top) or top
        return self._key

    def _place(
        self, folder: str, fields: dict[str, Any], on_note: Callable[[str], None], *, needs_project: bool
    ) -> dict[str, Any]:
        """The fields that follow from a person's folder."""
        if fields.get("where") == "local":
            return {"cwd": folder}
        parent = self.client.thread(fields["parent_id"]) if fields.get("parent_id") else None
        if parent and (parent.sandbox_id or parent.project_id):
            return {}
        from sandboxd.client import checkout  # It loads more than a spawn inside a sandbox may.

        here = checkout.find(folder)
        if here is None:
            if fields["carry"]:
                raise NotFound("no_checkout", f"there is nothing to carry: {folder} is not in a git checkout")
            if needs_project and not fields.get("project"):
                on_note("This folder is no git checkout, so the workspace starts empty. --project names a repository.")
            return {"git": checkout.identity(folder) or None}
        asked = {name: fields.get(name) for name in ("project", "ref", "pr")}
        try:
            return checkout.spawn_fields(
                self.client, here, **asked, carry=bool(fields["carry"]), from_remote=bool(fields.get("from_remote"))
            )
        except NotFound as problem:
            if problem.code != "no_project" or needs_project or fields["carry"] or any(asked.values()):
                raise
        on_note("This checkout is no project's, so the workspace starts empty. `sandboxd project add` makes it one.")
        return {"git": here.identity or None}


def _top_of_checkout(folder: str) -> str | None:
    """Found without git, since a harness's hooks ask after every tool call."""
    while not os.path.exists(os.path.join(folder, ".git")):
        if folder == (folder := os.path.dirname(folder)):
            return None
    return folder
