"""What `doctor` says of a project's devcontainer.json."""

from sandboxd.control.observe.doctor_parts import DoctorParts
from sandboxd.control.projects import devcontainer
from sandboxd.errors import Problem
from sandboxd.rules.sandboxes import devcontainer_notes
from sandboxd.rules.sandboxes.sandbox import Project


async def examine(parts: DoctorParts, project: Project) -> str:
    """Reads the file anew, and says what is left out of it. Empty if the project uses none.

    Whatever would refuse a spawn is raised.
    """
    if not project.devcontainer:
        return ""
    if not project.effective.devcontainer_file:  # It had none, so no fetch is waited for.
        project = await devcontainer.refresh_from_mirror(parts.store, parts.workspaces, project)
        if not project.effective.devcontainer_file:
            return ""
    try:
        listing = await parts.workspaces.mirror(project.repo).remote.list()
        project = await devcontainer.refresh_at(parts.store, parts.workspaces, project, listing.trunk, listing.state)
    except Problem:  # The check of its repository says why.
        return ""
    if not (file := project.effective.devcontainer_file):
        return ""
    if problem := devcontainer_notes.obstacle(project):
        raise problem
    for image in (None if project.image else project.effective.image, *(one.image for one in file.services.values())):
        if image:
            await parts.runtime.check(image, anonymous=project.repository_names(image))
    return devcontainer_notes.summary(project) or f"{file.path} is used whole"
