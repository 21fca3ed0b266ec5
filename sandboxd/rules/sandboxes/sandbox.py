"""Sandboxes and projects."""

from dataclasses import dataclass, field, replace
from typing import Literal, TypedDict

from sandboxd.rules.link_messages import GitIdentity
from sandboxd.rules.sandboxes.devcontainer import BuiltImage, DevContainer, in_turn
from sandboxd.rules.sandboxes.services import Service, port_clash
from sandboxd.rules.sandboxes.source import Source

SandboxState = Literal["pending", "starting", "ready", "sleeping", "asleep", "failed", "removed"]
OFFLINE = "host_offline"
"""The reason of a ready machine that is not connected."""
AWAKE = ("starting", "ready", "sleeping")
"""The states in which a sandbox takes up room, and a replica keeps it."""
DOWN = ("asleep", "failed", "removed")
"""The states in which nothing runs in it, and it is not in line."""
Removal = Literal["save", "discard", "release"]


class MachineOffer(TypedDict, total=False):
    """What a person's machine says of itself as it joins."""

    name: str
    folders: list[str]
    providers: list[str]
    bypass_permissions: bool


class Grace(TypedDict):
    """From where, and until when, a machine may still dial with its credential of release 0.1."""

    address: str | None
    until: float


class MachineFacts(MachineOffer, total=False):
    join: str
    """Part of its credential, so a new value ends the old one."""
    token_id: str | None
    """The token that it joined with."""
    grace: Grace


@dataclass
class Sandbox:
    id: str
    created_at: float
    user: str | None = None
    """None while it is a spare."""
    project_id: str | None = None
    kind: Literal["cloud", "host"] = "cloud"
    image: str = ""
    anonymous_image: bool = False
    """The repository chose its image, which is therefore pulled with no credential."""
    state: SandboxState = "pending"
    reason: str | None = None
    detail: str | None = None
    """Why it failed, or why it waits."""
    changed_at: float = 0
    """When it entered its state."""
    standalone: bool = False
    """Made for its own sake, so it outlives its threads."""
    spare_key: str | None = None
    removal: Removal | None = None
    """Set once its volume is to go: for good, with its work saved or discarded, or only until it is next needed."""

    source: Source | None = None
    branch: str | None = None
    git: GitIdentity = field(default_factory=GitIdentity)
    carry: str | None = None
    """The blob of work that it starts with."""
    restricted: bool = False
    """It holds an outsider's code or threads, so it gets no secret, no further repository and no leave to push."""
    touched: bool = False
    """Untrusted code may have been on its volume. Only the server's own removal of that volume clears this."""
    prepared: bool = False
    """Its volume holds the checkout, and set-up has passed."""
    used: bool = False
    """It has been ready for its user, so its volume may hold work."""
    saved: str | None = None
    """The blob of its uncommitted and unpushed work."""
    saved_homes: str | None = None
    released: bool = False
    """Its volume is gone, and is rebuilt from what was saved."""
    host: MachineFacts = field(default_factory=MachineFacts)
    """Empty unless it is a person's machine."""

    owner: str | None = None
    """The replica that keeps it."""
    epoch: int = 0
    """Goes up with each new keeper; an earlier one can commit nothing."""
    boot: str | None = None
    spool: str | None = None
    acked: int = 0

    @property
    def is_being_deleted(self) -> bool:
        """For good: a released sandbox comes back with its next message."""
        return self.removal in ("save", "discard")


@dataclass
class Project:
    id: str
    name: str
    repo: str
    created_at: float
    ref: str | None = None
    image: str | None = None
    setup: str | None = None
    check: str | None = None
    egress: list[str] = field(default_factory=list)
    push: bool = False
    web_tools: bool = False
    """Whether model calls may have the vendor search the web and fetch URLs."""
    submodules: list[str] = field(default_factory=list)
    """The further repositories that its sandboxes may fetch with the server's token."""
    delegates_to: list[str] = field(default_factory=list)
    """The ids of the other projects in which its threads may start children, if their user is a member."""
    env: dict[str, str] = field(default_factory=dict)
    """Plain variables of every process in its sandboxes."""
    start: str | None = None
    """A shell command that runs each time a sandbox starts or wakes."""
    services: dict[str, Service] = field(default_factory=dict)
    devcontainer: bool = True
    """Whether the repository's devcontainer.json is used."""
    devcontainer_file: DevContainer | None = None
    """What that file said when it was last read."""
    devcontainer_basis: str | None = None
    """A digest of the commit and the variables with which it was read."""
    built_image: BuiltImage | None = None
    agent_config: bool = True
    """Whether agents load the repository's own configuration for them."""
    mcp: list[str] = field(default_factory=list)
    """The gateway's MCP servers that its agents get, each as `SERVER` or `SERVER/TOOL`."""
    adopts_submodules: bool = False
    """It dates from before private submodules had to be named, and those that it lists have yet to be."""
    revision: int = 0
    """Goes up with each change, which retires its spare."""
    used_at: float | None = None

    @property
    def effective(self) -> "Project":
        """The project as its sandboxes get it: its own settings over those of its devcontainer.json.

        The result's `devcontainer_file` holds only the image and the services that are used. It is never stored.
        """
        file = self.devcontainer_file
        if file is None or file.applied:
            return self
        if not (self.devcontainer and file.path):
            return replace(self, devcontainer_file=None)
        services = {
            name: service
            for name, service in file.services.items()
            if name not in self.services and not port_clash(self.services | {name: service})
        }
        file = replace(file, services=services, applied=True)
        if self.image:
            file = replace(file, image=None, recipe=None)
        built = self.built_image if file.recipe else None
        return replace(
            self,
            image=self.image or (built.image if built else file.image),
            setup=self.setup or in_turn(built.setup if built else None, file.setup),
            start=self.start or in_turn(built.start if built else None, file.start),
            env=file.env | self.env,
            services=services | self.services,
            devcontainer_file=file,
        )

    def repository_names(self, image: str) -> bool:
        """Whether the repository chose this image, and no administrator. Such a one is pulled with no credential."""
        project = self.effective
        if (file := project.devcontainer_file) is None:
            return False
        own = [service.image for name, service in project.services.items() if name not in file.services]
        if image in own or (image == project.image and not file.image):
            return False
        return image in (file.image, *(service.image for service in file.services.values()))
