"""Exit codes."""

from sandboxd.errors import Problem

OK = 0
FAILED = 1
USAGE = 2
REFUSED = 3
UNAVAILABLE = 4
QUESTION = 5
TIMEOUT = 124
INTERRUPTED = 130
CLOSED_PIPE = 141

MEANINGS = {
    OK: "Success. After a wait: the turn completed.",
    FAILED: "The thread failed or was stopped, a check failed, or another error.",
    USAGE: "The command line or the request is invalid.",
    REFUSED: "Refused: no such thing, not allowed, or a limit or the present state forbids it.",
    UNAVAILABLE: "The server, or something that it depends on, is missing or down.",
    QUESTION: "A wait ended because a child asks a question.",
    TIMEOUT: "A wait ran out. The thread goes on.",
    INTERRUPTED: "Interrupted. The thread goes on.",
    CLOSED_PIPE: "The reader of standard output closed it.",
}


def for_problem(problem: Problem) -> int:
    if problem.status in (413, 422):
        return USAGE
    if problem.status == 503:
        return UNAVAILABLE
    return REFUSED if problem.status < 500 else FAILED
