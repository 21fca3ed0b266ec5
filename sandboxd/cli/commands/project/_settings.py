"""The settings that `project add` and `project set` share."""

from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from typing import TYPE_CHECKING, cast

from sandboxd.checkouts.checkout import Checkout
from sandboxd.cli.commands.project import _services
from sandboxd.client import Client, Project

if TYPE_CHECKING:
    from sandboxd.client.client import ProjectOptions


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("--name", help="what to call the project")
    parser.add_argument("--ref", help="the branch, tag or commit to start from (default: the default branch)")
    parser.add_argument("--setup", metavar="COMMAND", help="run in each new checkout; it may reach public hosts")
    parser.add_argument("--start", metavar="COMMAND", help="run each time a sandbox starts or wakes")
    parser.add_argument("--check", metavar="COMMAND", help="must exit 0 for an agent's turn to complete")
    _services.add_options(parser)
    parser.add_argument(
        "--devcontainer", action=BooleanOptionalAction, help="use the repository's devcontainer.json (default: yes)"
    )
    parser.add_argument(
        "--agent-config",
        action=BooleanOptionalAction,
        help="load the repository's own configuration for agents (default: yes)",
    )
    parser.add_argument(
        "--mcp",
        action="append",
        default=[],
        metavar="NAME",
        help="give agents this MCP server of the server's, or with NAME/TOOL one of its tools; repeatable",
    )
    parser.add_argument("--image", help="the image of its sandboxes")
    parser.add_argument(
        "--allow",
        action="append",
        default=[],
        metavar="HOST",
        help="let agents reach this host, or `public`; repeatable",
    )
    parser.add_argument("--push", action=BooleanOptionalAction, help="let each sandbox push its own branch")
    parser.add_argument(
        "--web-tools", action=BooleanOptionalAction, help="let the models' vendors search the web and fetch any URL"
    )
    parser.add_argument(
        "--read",
        "--submodule",
        dest="submodule",
        action="append",
        metavar="URL",
        help="another repository that sandboxes may read, such as a private submodule or dependency; repeatable",
    )
    parser.add_argument(
        "--delegate-to",
        action="append",
        default=[],
        metavar="PROJECT",
        help="another project in which its threads may start children, if their user is a member; repeatable",
    )


def given(args: Namespace) -> "ProjectOptions":
    """The settings on the command line, but for hosts, variables and services. An empty value clears one."""
    values = {"name": args.name, "ref": args.ref, "setup": args.setup, "image": args.image, "push": args.push}
    values |= {name: getattr(args, name) for name in ("web_tools", "start", "check", "devcontainer", "agent_config")}
    values["submodules"] = args.submodule and [url for url in args.submodule if url]
    named = {name: None if value == "" else value for name, value in values.items() if value is not None}
    return cast("ProjectOptions", named)


def hosts(values: list[str]) -> list[str]:
    return list(dict.fromkeys(host for value in values for host in value.lower().replace(",", " ").split()))


def describe(client: Client, project: Project) -> str:
    reach = ", ".join(project.egress) or "nothing"
    reach += "; any URL through the vendors' web tools" if project.web_tools else ""
    project = as_used(project)
    facts = {"id": project.id, "name": project.name, "repo": project.repo, "ref": project.ref, "image": project.image}
    facts |= {"setup": project.setup, "reach": reach, "push": "own branch" if project.push else "no"}
    facts["reads"] = ", ".join(project.submodules)
    facts["spawns"] = ", ".join(f"in {client.get('/projects/{}', id)['name']}" for id in project.delegates_to)
    facts |= {"start": project.start, "env": " ".join(f"{name}={value}" for name, value in (project.env or {}).items())}
    facts["check"] = project.check
    facts["mcp"] = ", ".join(project.mcp or ())
    facts["beside"] = ", ".join(f"{name} ({service['image']})" for name, service in (project.services or {}).items())
    facts["from"] = project.effective["path"] if project.effective else None
    return "\n".join([*(f"{name:<7}{value}" for name, value in facts.items() if value), *remarks(project)])


def as_used(project: Project) -> Project:
    """The project with the settings that its devcontainer.json adds."""
    return Project({**project.raw, **(project.effective or {})})


def remarks(project: Project) -> list[str]:
    """What is left out of its devcontainer.json, and what is wrong with it."""
    if not (file := project.effective):
        return []
    problem = [f"To fix: {file['problem']}"] if file["problem"] else []
    return [*(f"Left out of {file['path']}: {note}" for note in file["left_out"]), *problem]


def remote_of(here: Checkout | None) -> str | None:
    return next(iter(here.remotes.values()), None) if here else None
