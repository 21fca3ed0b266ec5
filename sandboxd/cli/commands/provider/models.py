"""List the models that a harness can run here, with prices in US dollars for a million tokens.

Without a word the list is brief. A price marked ~ is an estimate.

Example:
  sandboxd provider models claude
  sandboxd provider models pi deepseek
"""

from argparse import ArgumentParser, Namespace

from sandboxd.cli import connect
from sandboxd.cli.output import terminal


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("provider", metavar="PROVIDER", help="a name from `sandboxd provider list`")
    parser.add_argument("word", nargs="?", metavar="WORD", help="every model whose name holds this; '*' for all")


def run(args: Namespace) -> None:
    models = list(connect().pages("/providers/{}/models", args.provider, word=args.word))
    if args.json:
        terminal.print_json(models)
    elif models:
        rows = (
            (
                one["id"],
                *(f"{'~' * one['estimated']}{one[price]:g}" for price in ("input_price", "output_price")),
                ", ".join(["default"] * one["default"] + one["aliases"]),
            )
            for one in models
        )
        terminal.table(("MODEL", "$ IN", "$ OUT", "ALSO CALLED"), rows)
    else:
        terminal.note(f"{args.provider} has no model" + (f" whose name holds {args.word!r}." if args.word else "s."))
