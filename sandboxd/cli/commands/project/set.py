"""Change a project's settings.

An empty value, as in --setup "", clears one. An option that is repeatable adds to its list.

Example:
  sandboxd project set shop --allow api.example.test --push
"""

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING, cast

from sandboxd.cli import connect
from sandboxd.cli.commands.project import _services, _settings, _submodules
from sandboxd.cli.output import terminal
from sandboxd.errors import Invalid

if TYPE_CHECKING:
    from sandboxd.client.client import ProjectChanges


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("project", metavar="PROJECT", help="its name or id")
    parser.add_argument("--repo", help="its repository")
    _settings.add_options(parser)
    parser.add_argument(
        "--disallow", action="append", default=[], metavar="HOST", help="take back an --allow, or `all`; repeatable"
    )
    parser.add_argument(
        "--no-read",
        "--no-submodule",
        dest="no_submodule",
        action="append",
        default=[],
        metavar="URL",
        help="take back a --read; repeatable",
    )
    parser.add_argument(
        "--no-delegate-to", action="append", default=[], metavar="PROJECT", help="take back a --delegate-to; repeatable"
    )
    parser.add_argument("--no-mcp", action="append", default=[], metavar="NAME", help="take back an --mcp; repeatable")
    parser.add_argument("--no-env", action="append", default=[], metavar="NAME", help="take back an --env; repeatable")
    parser.add_argument(
        "--no-service", action="append", default=[], metavar="NAME", help="take back a --service; repeatable"
    )


def run(args: Namespace) -> None:
    client, settings = connect(), cast("ProjectChanges", _settings.given(args))
    if args.repo:
        settings["repo"] = args.repo
    if args.allow or args.disallow:
        allowed, removed = client.get("/projects/{}", args.project)["egress"], _settings.hosts(args.disallow)
        if unknown := set(removed) - {*allowed, "all"}:
            raise Invalid("usage", f"{min(unknown)} is not among the allowed hosts: {', '.join(allowed) or 'none'}")
        if "all" in removed:
            settings["egress"] = _settings.hosts(args.allow)
        else:
            settings |= {"add_egress": _settings.hosts(args.allow), "remove_egress": removed}
    if args.submodule or args.no_submodule:
        named = client.get("/projects/{}", args.project)["submodules"]
        settings.pop("submodules", None)
        settings |= _submodules.edits(named, args.submodule or [], args.no_submodule)
    if "" in args.delegate_to:
        settings["delegates_to"] = [name for name in args.delegate_to if name]
    elif args.delegate_to or args.no_delegate_to:
        settings |= {"add_delegates_to": args.delegate_to, "remove_delegates_to": args.no_delegate_to}
    if args.env or args.no_env:
        _services.require_known(args.no_env, client.get("/projects/{}", args.project)["env"], "variables")
        settings |= {"add_env": _services.variables(args), "remove_env": args.no_env}
    if args.service or args.service_option or args.no_service:
        known = client.get("/projects/{}", args.project)["services"]
        _services.require_known(args.no_service, known, "services")
        settings |= {"add_services": _services.services(args, known), "remove_services": args.no_service}
    if args.mcp or args.no_mcp:
        entries = client.get("/projects/{}", args.project)["mcp"]
        servers = {entry: entry.partition("/")[0] for entry in entries}
        _services.require_known(args.no_mcp, dict.fromkeys([*servers, *servers.values()]), "MCP servers")
        removed = [entry for entry, server in servers.items() if {entry, server} & {*args.no_mcp}]
        settings |= {"add_mcp": args.mcp, "remove_mcp": removed}
    if not settings:
        raise Invalid("usage", "name a setting to change; `sandboxd project set --help` lists them")
    project = client.set_project(args.project, **settings)
    terminal.show(args, project.raw, _settings.describe(client, project))
