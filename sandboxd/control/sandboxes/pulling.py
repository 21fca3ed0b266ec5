"""Pulls the images that a sandbox needs, and shows the progress to the threads that wait for it."""

from sandboxd.control.sandboxes import lifecycle
from sandboxd.control.trees import Trees
from sandboxd.rules.event_types import SandboxProgress
from sandboxd.rules.sandboxes.sandbox import Sandbox
from sandboxd.runtimes import Runtime


async def pull(trees: Trees, runtime: Runtime, sandbox: Sandbox, image: str, *, anonymous: bool) -> None:
    """Have the runtime fetch the image if it lacks it. If `anonymous`, its registry gets no credential."""

    async def show(line: str) -> None:
        event = SandboxProgress(type="sandbox.progress", message=line)
        await trees.store.write(lambda tx: lifecycle.log_to_waiting(tx, trees, sandbox.id, event))

    await runtime.pull(image, show, anonymous=anonymous)
