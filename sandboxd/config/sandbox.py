"""The `[sandbox]` section."""

from typing import Literal

from pydantic import ByteSize, PositiveFloat, PositiveInt

from sandboxd.config.base import Section

Limit = Literal["memory", "cpus", "pids"]


class SandboxConfig(Section):
    runtime: Literal["docker", "kubernetes"] = "docker"
    """Where sandboxes run."""
    docker_runtime: str | None = None
    """The Docker engine's runtime for sandboxes, such as gVisor's `runsc`, in place of its default."""
    image: str = "sandboxd:latest"
    """The image of a sandbox whose project names none."""
    toolbox_image: str | None = None
    """The sandboxd image that lends its tools and harnesses to other images. The default is `image`, or on Docker
    `sandboxd:latest` if `image` is not built from a sandboxd image."""
    memory: ByteSize = ByteSize(4 * 2**30)
    """Memory of one sandbox, shared by its threads."""
    cpus: PositiveFloat = 4
    """Most cores that one sandbox may use."""
    pids: PositiveInt = 2048
    """Most processes in one sandbox."""
    optional_limits: list[Limit] = []
    """Those of `memory`, `cpus` and `pids` that sandboxes may run without, if the Docker engine cannot enforce them."""
    disk: ByteSize = ByteSize(20 * 2**30)
    """Disk of one sandbox."""
    max: PositiveInt = 128
    """Most sandboxes awake at once; more wait in line."""
    spares: int = 2
    """Ready sandboxes kept for the default image. Each recently used project gets one more. 0 turns spares off."""
    environments: Literal["auto", "copy"] = "auto"
    """How a sandbox gets what set-up made. `auto` clones a volume where the engine can; `copy` always unpacks it."""
    warm_harnesses: bool = True
    """Start harnesses ahead where a thread is likely to need one: beside an agent that may delegate, and in spares."""
    harness_idle_seconds: PositiveFloat = 300
    """An idle harness process is ended after this long, and resumed on the next message."""
    sleep_after_seconds: PositiveFloat = 1800
    """An idle sandbox gives back its memory after this long, and wakes on the next message."""
    release_after_seconds: PositiveFloat | None = None
    """If set, a sandbox that has slept this long has its work saved and its volume released."""
    setup_timeout_seconds: PositiveFloat = 1800
    """Longest run of a project's set-up command."""
    ready_timeout_seconds: PositiveFloat = 120
    """Longest wait for a service to be ready, and for a project's start command."""
    service_memory: ByteSize = ByteSize(2**30)
    """Memory of one service that sets no limit of its own."""
    service_cpus: PositiveFloat = 2
    """Most cores that such a service may use."""
