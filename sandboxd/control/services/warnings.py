"""Tells a sandbox's threads that a service or the start command has failed."""

import logging

from sandboxd.control.sandboxes import lifecycle
from sandboxd.control.sandboxes.keeper_parts import ProvisionParts
from sandboxd.rules.event_types import ServiceFailed
from sandboxd.rules.sandboxes.sandbox import Sandbox

logger = logging.getLogger(__name__)


async def service_failed(parts: ProvisionParts, sandbox: Sandbox, name: str, message: str) -> None:
    logger.info("sandbox %s: %s", sandbox.id, message.partition("\n")[0])
    warning = ServiceFailed(type="service.failed", service=name, message=message, text=f"[sandboxd] {message}")
    await parts.store.write(lifecycle.warn_active, parts.trees, sandbox.id, warning)
