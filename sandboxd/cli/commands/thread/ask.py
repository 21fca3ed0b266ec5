"""Ask the parent a question, and print its answer.

This is for a child's own shell. If the command is cut off, the answer arrives as a message.

Example:
  sandboxd thread ask "May I change the public API?"
"""

from argparse import ArgumentParser, Namespace

from sandboxd.cli import connect, exits, own_thread
from sandboxd.cli.options import inputs
from sandboxd.cli.output import terminal
from sandboxd.client.threads import once, polls
from sandboxd.errors import Invalid

FREE_TEXT = True


def arguments(parser: ArgumentParser) -> None:
    inputs.add_text(parser, "question")
    parser.add_argument("--timeout", type=inputs.seconds, metavar="TIME", help="stop waiting after this (exit 124)")


def run(args: Namespace) -> int:
    if not (own := own_thread()):
        raise Invalid("no_thread", "only a thread can ask its parent; to message a thread, use `sandboxd thread tell`")
    body, client = {"text": inputs.required_text(args, "question")}, connect()
    client.request("POST", "/threads/{}/ask", own, body=body, headers=once(), repeatable=True)
    for seconds in polls(args.timeout):
        answer = client.get("/threads/{}/answer", own, timeout=seconds)
        if answer["message_id"]:
            terminal.show(args, answer, answer["text"])
            client.thread(own).mark_read([answer["message_id"]])
            return exits.OK
    terminal.note("No answer yet. Do not ask again: it will arrive as a message.")
    return exits.TIMEOUT
