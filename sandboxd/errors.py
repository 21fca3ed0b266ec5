"""The one error that crosses layers: a stable code, and a sentence that names the cause and the fix."""


class Problem(Exception):
    """Something that a user or an agent can be told.

    `code` is a short snake_case word. The same word is the API's problem code, a failed thread's `reason`, a span's
    `error.type` and a metric's label.
    """

    status = 500

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code
        self.message = message


class Unauthorized(Problem):
    """The caller is unknown."""

    status = 401


class Forbidden(Problem):
    """The caller is known, and may not do this."""

    status = 403


class NotFound(Problem):
    status = 404


class Conflict(Problem):
    """The request is well formed, but the present state or a limit refuses it."""

    status = 409


class TooLarge(Problem):
    status = 413


class Invalid(Problem):
    """The request can never succeed as it is."""

    status = 422


class TooMany(Problem):
    status = 429


class Unavailable(Problem):
    """Something that sandboxd depends on is missing or down."""

    status = 503


class NoRoom(Problem):
    """The server's disk is full."""

    status = 507


def internal_fault() -> Problem:
    """What a caller is told of an unexpected exception, whose own text may hold secrets."""
    return Problem("internal", "sandboxd has a fault; the server's log has the details")
