"""What a project's users are told of its devcontainer.json."""

from sandboxd.errors import Conflict, Invalid, Problem
from sandboxd.rules.sandboxes.sandbox import Project


def obstacle(project: Project) -> Problem | None:
    """Why no sandbox can be made for the project, if its devcontainer.json is the cause."""
    if not (file := project.effective.devcontainer_file):
        return None
    if file.error:
        fix = f"Mend it on the default branch, or run `sandboxd project set {project.name} --no-devcontainer`."
        return Invalid("devcontainer", f"{file.error}. {fix}")
    if file.recipe and not project.built_image:
        fix = f"An administrator builds it with `sandboxd project build {project.name}`, or names another with --image."
        return Conflict("image_not_built", f"{file.path} needs an image that has not been built. {fix}")
    return None


def left_out(project: Project) -> list[str]:
    """A sentence for each thing in the project's devcontainer.json that its sandboxes do not get."""
    file, built = project.effective.devcontainer_file, project.built_image
    if not (file and file.recipe and built):
        return file.left_out if file else []
    outdated = f"the changes to its image since the last `sandboxd project build {project.name}`"
    return [*([outdated] if built.recipe != file.recipe else []), *file.left_out, *built.left_out]


def summary(project: Project) -> str:
    """All that is left out, in one sentence. Empty if nothing is."""
    file, notes = project.devcontainer_file, left_out(project)
    return f"left out of {file.path}: {'; '.join(notes)}" if file and notes else ""
