"""Delegation from where the caller stands: in a thread, or in a folder on a person's machine."""

from __future__ import annotations

import os
from contextlib import contextmanager

from sandboxd.client import conversations
from sandboxd.errors import Invalid, NotFound

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Mapping
    from typing import Any

    from sandboxd.client import Client, Thread
    from sandboxd.client.merge import Merged

NOTICE_CHARACTERS = 9000
"""Of the notices shown at once. Harnesses cut what a hook or a tool says beyond about 10,000."""


class Delegator:
    """Starts and follows the caller's children.

    A thread's children are its own. Anyone else's hang under an external root.

    That is the one named `key`, or else the `conversation`'s, or else the checkout's.
    """

    def __init__(
        self,
        client: Client,
        folder: str | None,
        own_thread: str | None = None,
        *,
        key: str | None = None,
        conversation: str | None = None,
    ) -> None:
        self.client = client
        self._folder = folder
        self._own_thread = own_thread
        self._name = key
        self._key = key or conversations.root_key(conversation)

    def merge(self, thread_id: str) -> Merged:
        """Merges a thread's work into the caller's folder. It runs no check, since the caller may have no shell."""
        from sandboxd.client.merge import merge_all

        return merge_all(self.client, [thread_id], self._folder, "", self._own_thread)[0]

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
        fields["on_note"] = on_note
        if self._own_thread:
            return self.client.spawn(prompt, **fields)
        if not (self._folder or fields.get("project")):
            on_note("No `project` was named and the server cannot see your checkout, so the workspace starts empty.")
        if self._folder and not fields.get("side_of"):
            fields.update(self._place(self._folder, fields, on_note, needs_project=needs_project))
        if as_child:
            fields["parent_id"] = self.client.spawn(provider="external", key=self._root_key(), title=self._title()).id
        return self.client.spawn(prompt, **fields)

    def path_of(self, given: str) -> str:
        """The path of a file that the caller names. Over HTTP there is none: the files here are the server's."""
        if self._folder is None:
            raise Invalid("attachment", "the server cannot see your files; give each one's `name` and its content")
        return os.path.join(self._folder, os.path.expanduser(given))

    def descendants(self, *, search: str | None = None, file: str | None = None) -> Iterator[Thread]:
        if self._own_thread:
            return self.client.threads(search=search, file=file)
        if (root := self._root()) is None:
            return iter(())
        return (one for one in self.client.threads(root_id=root.id, search=search, file=file) if one.id != root.id)

    @contextmanager
    def unread(self) -> Iterator[list[str]]:
        """The external root's oldest notices, which count as read once the block has ended without an error."""
        root = None if self._own_thread else self._root()
        notices = root.inbox() if root and root.raw["unread"] else []
        while len(notices) > 1 and sum(len(notice["text"]) for notice in notices) > NOTICE_CHARACTERS:
            notices.pop()
        texts = [notice["text"] for notice in notices]
        if root and notices and (more := root.raw["unread"] - len(notices)) > 0:
            texts.append(f"[sandboxd] {more} more notices are unread. Each call of a sandboxd tool brings the next.")
        yield texts
        if root:
            root.mark_read([notice["id"] for notice in notices])

    def _root(self) -> Thread | None:
        return next(self.client.threads(key=self._root_key(), page_size=1), None)

    def _root_key(self) -> str:
        if self._key is None:
            import hashlib

            top = self._top()
            # The inode tells apart machines that use the same path. A host's name would not do: a laptop's changes.
            self._key = hashlib.sha256(os.fsencode(f"{top}:{os.stat(top).st_ino}")).hexdigest()[:32]
        return self._key

    def _title(self) -> str:
        return self._name or (self._folder and os.path.basename(self._top())) or "mcp"

    def _top(self) -> str:
        folder = os.path.realpath(self._folder or ".")
        return _top_of_checkout(folder) or folder

    def _place(
        self, folder: str, fields: dict[str, Any], on_note: Callable[[str], None], *, needs_project: bool
    ) -> Mapping[str, object]:
        """The fields that follow from a person's folder."""
        if fields.get("where") == "local":
            return {"cwd": folder}
        parent = self.client.thread(fields["parent_id"]) if fields.get("parent_id") else None
        if parent and (parent.sandbox_id or parent.project_id):
            return {}
        from sandboxd.checkouts import checkout  # It loads more than a spawn inside a sandbox may.
        from sandboxd.client import from_checkout

        here = checkout.find(folder)
        if here is None:
            if fields["carry"]:
                raise NotFound("no_checkout", f"there is nothing to carry: {folder} is not in a git checkout")
            if needs_project and not fields.get("project"):
                on_note("This folder is no git checkout, so the workspace starts empty. --project names a repository.")
            return {"git": checkout.identity(folder) or None}
        asked = {name: fields.get(name) for name in ("project", "ref", "pr")}
        if fields.get("best_of") and not (asked["ref"] or asked["pr"] or fields.get("from_remote")):
            # Candidates start from the files as they are, if these are the project's.
            fields["carry"] = fields["carry"] or bool(from_checkout.project_of(self.client, here, asked["project"]))
        try:
            return from_checkout.spawn_fields(
                self.client, here, **asked, carry=bool(fields["carry"]), from_remote=bool(fields.get("from_remote"))
            )
        except NotFound as problem:
            if problem.code != "no_project" or needs_project or fields["carry"] or any(asked.values()):
                raise
        on_note("This checkout is no project's, so the workspace starts empty. `sandboxd project add` makes it one.")
        return {"git": here.identity or None}


def _top_of_checkout(folder: str) -> str | None:
    """The root of the checkout that holds `folder`.

    It is found without git, since a harness's hooks ask after every tool call.
    """
    while not os.path.exists(os.path.join(folder, ".git")):
        if folder == (folder := os.path.dirname(folder)):
            return None
    return folder
