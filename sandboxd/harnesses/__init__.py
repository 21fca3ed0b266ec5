"""Adapters between each harness's own protocol and our events. Only the one in use is imported."""

import shutil
from importlib import import_module

from sandboxd.errors import Invalid
from sandboxd.harnesses.base import AdapterHost, Harness, Outcome, Process, Spec

__all__ = ["AdapterHost", "Harness", "Outcome", "Process", "Spec", "create", "installed"]

_PROGRAMS = ("claude", "codex", "pi")


def create(spec: Spec, host: AdapterHost) -> Harness:
    name = "acp" if spec.acp else spec.provider
    if not spec.acp and name not in ("shell", *_PROGRAMS):
        raise Invalid("missing_harness", f"There is no adapter for the provider {name!r}.")
    adapter: type[Harness] = getattr(import_module(f"{__name__}.{name}"), name.capitalize())
    return adapter(spec, host)


def installed() -> list[str]:
    """The built-in providers that can run here."""
    return ["shell", *(name for name in _PROGRAMS if shutil.which(name))]
