"""List the projects.

Example:
  sandboxd project list
"""

from argparse import Namespace

from sandboxd.cli import connect
from sandboxd.cli.output import terminal


def run(args: Namespace) -> None:
    projects = list(connect().projects())
    if args.json:
        terminal.print_json([project.raw for project in projects])
    elif projects:
        rows = (
            (one.id, one.name, one.repo, one.ref, ",".join(one.egress), one.environment, one.setup) for one in projects
        )
        terminal.table(("ID", "NAME", "REPO", "REF", "REACH", "ENVIRONMENT", "SETUP"), rows)
    else:
        terminal.note("No projects. Add one with `sandboxd project add REPO`.")
