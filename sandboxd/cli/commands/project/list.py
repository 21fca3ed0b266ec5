"""List the projects.

Example:
  sandboxd project list
"""

from argparse import Namespace

from sandboxd.cli import connect
from sandboxd.cli.commands.project import _settings
from sandboxd.cli.output import terminal


def run(args: Namespace) -> None:
    projects = list(connect().projects())
    if args.json:
        terminal.print_json([project.raw for project in projects])
    elif projects:
        rows = (
            (one.id, one.name, one.repo, one.ref, ",".join(one.egress), one.environment, one.setup)
            for one in map(_settings.as_used, projects)
        )
        terminal.table(("ID", "NAME", "REPO", "REF", "REACH", "ENVIRONMENT", "SETUP"), rows)
        for project in projects:
            for remark in _settings.remarks(project):
                terminal.note(f"{project.name}: {remark}")
    else:
        terminal.note("No projects. Add one with `sandboxd project add REPO`.")
