"""Run a delegation tree on the real Claude Code, Codex and Pi, with a scripted model.

It needs Docker and no key, and spends nothing. It starts a server of its own, builds the sandbox image if the engine
lacks it, and removes what it started. Set OTEL_EXPORTER_OTLP_ENDPOINT to have the trace exported too.

Example:
  sandboxd demo
"""

from argparse import ArgumentParser, Namespace


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--docker-runtime", metavar="NAME", help="the engine's runtime, such as gVisor's runsc")


def run(args: Namespace) -> None:
    from sandboxd.cli.local import demo

    demo.run(as_json=args.json, docker_runtime=args.docker_runtime)
