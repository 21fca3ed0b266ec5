"""Check that a Kubernetes cluster can hold sandboxes: its storage class, and that it enforces their network policy.

This is what `helm test` runs. It needs the server's configuration and its rights in the cluster.

Example:
  sandboxd check-cluster --config sandboxd.toml
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from sandboxd.cli.output import terminal


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--config", type=Path, required=True, metavar="FILE", help="the server's configuration")


def run(args: Namespace) -> None:
    import asyncio

    from sandboxd import config
    from sandboxd.runtimes.kubernetes.preflight import check_cluster

    findings = asyncio.run(check_cluster(config.load(args.config)))
    terminal.show(args, findings, "\n".join(f"{name}: {finding}" for name, finding in findings.items()))
