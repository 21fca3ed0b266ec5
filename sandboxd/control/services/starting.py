"""The order in which a sandbox gets its services, its code and its start command."""

from sandboxd.control.environments.choosing import Choice
from sandboxd.control.sandboxes import provision
from sandboxd.control.sandboxes.keeper_parts import ProvisionParts
from sandboxd.control.services import start_command
from sandboxd.control.services.supervising import ServiceSupervisor, services_of
from sandboxd.link.session import Link
from sandboxd.rules.sandboxes.sandbox import Project, Sandbox
from sandboxd.tasks import background


async def make_ready(
    parts: ProvisionParts,
    supervisor: ServiceSupervisor,
    link: Link,
    sandbox: Sandbox,
    project: Project | None,
    choice: Choice | None,
) -> None:
    """Do all that comes before a turn. Services start beside the checkout, unless a set-up may need them first."""
    is_clone = choice and choice.clone_of and not choice.build
    async with background(supervisor.bring_up(link, sandbox, services_of(sandbox, project))) as services:
        if project and project.effective.setup and not is_clone:
            await services
        await provision.prepare(parts, link, sandbox, project, choice)
        await services
    await start_command.run(parts, link, sandbox, project)
