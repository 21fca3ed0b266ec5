"""What a caller may learn of a sandbox's services: their states and their logs."""

from typing import Literal

from sandboxd.control.auth import authorize
from sandboxd.control.links.lender import LinkLender
from sandboxd.control.services.supervising import services_of
from sandboxd.control.views import View
from sandboxd.errors import Conflict, Invalid, NotFound
from sandboxd.rules.access import Principal
from sandboxd.rules.sandboxes.sandbox import Project, Sandbox
from sandboxd.rules.sandboxes.services import START, ServiceState
from sandboxd.runtimes import Runtime
from sandboxd.store import projects, sandboxes
from sandboxd.store.base import Tx

OWN = "self"
"""What a thread calls its own sandbox."""


class ServiceView(View):
    name: str
    """Its host name in the sandbox."""
    image: str
    ports: list[int]
    state: Literal["starting", "running", "ended", "off"]
    """It is `off` while its sandbox sleeps, and until the next wake if the project has only just got it."""
    detail: str | None
    """Why it ended."""


class ServiceLog(View):
    text: str


def find(tx: Tx, who: Principal, given: str) -> tuple[Sandbox, Project | None]:
    """The sandbox whose services the caller asks about. A thread may ask about its own."""
    if who.thread and who.thread.sandbox_id and given in (OWN, who.thread.sandbox_id):
        sandbox = sandboxes.get(tx, who.thread.sandbox_id)
    elif given == OWN:
        raise Invalid("usage", "name a sandbox; only a thread inside one can leave that out")
    else:
        sandbox = authorize.sandbox(tx, who, "use", given)
    return sandbox, projects.effective(tx, sandbox.project_id)


async def listing(runtime: Runtime, sandbox: Sandbox, project: Project | None) -> list[ServiceView]:
    services = services_of(sandbox, project)
    states = await runtime.services.states(sandbox.id) if services and runtime.services else {}

    def view(name: str, state: ServiceState | None) -> ServiceView:
        return ServiceView(
            name=name,
            image=services[name].image,
            ports=services[name].ports or list(state.exposed if state else ()),
            state=state.state if state else "off",
            detail=(state and state.cause) or None,
        )

    return [view(name, states.get(name)) for name in services]


async def log(
    runtime: Runtime, lender: LinkLender, sandbox: Sandbox, project: Project | None, name: str, lines: int
) -> ServiceLog:
    """The last lines that a service, or the start command, has written since the sandbox woke. It wakes nothing."""
    has_start = bool(project and project.effective.start and sandbox.kind == "cloud")
    names = [*services_of(sandbox, project), *([START] if has_start else [])]
    if name not in names or runtime.services is None:
        known = ", ".join(names) or "none"
        raise NotFound("unknown_service", f"sandbox {sandbox.id} has no service {name}; it has {known}")
    if sandbox.state not in ("starting", "ready"):
        raise Conflict("not_running", f"sandbox {sandbox.id} is {sandbox.state}, and logs last only while it is awake")
    if name != START:
        return ServiceLog(text=await runtime.services.log(sandbox.id, name, lines))
    async with lender.use(sandbox) as link:
        output = (await link.call("start", {}))["output"]
    return ServiceLog(text="".join(output.splitlines(keepends=True)[-lines:]))
