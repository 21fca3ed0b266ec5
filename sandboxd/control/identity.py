"""From a bearer token to a principal."""

from sandboxd.control.plane import Plane
from sandboxd.control.signing import same
from sandboxd.errors import Unauthorized
from sandboxd.model.access import ADMIN, Principal
from sandboxd.store import threads


async def authenticate(plane: Plane, token: str) -> Principal:
    if same(token, plane.admin_token):
        return Principal(ADMIN, "admin")
    if thread_id := plane.signer.subject("thread", token):
        thread = await plane.store.read(threads.find, thread_id)
        if thread and thread.status != "archived":
            return Principal(thread.user, "member", thread)
    raise Unauthorized("bad_token", "the token is not valid here; set SANDBOXD_TOKEN, or run `sandboxd login`")
