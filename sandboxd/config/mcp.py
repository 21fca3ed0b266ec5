"""The `[mcp.NAME]` sections."""

from typing import Annotated, Self

from pydantic import HttpUrl, PositiveFloat, StringConstraints, model_validator

from sandboxd.config.base import Section
from sandboxd.config.upstreams import Variable, check_headers
from sandboxd.rules import mcp_tools

McpServerName = Annotated[str, StringConstraints(pattern=f"^{mcp_tools.SERVER_PATTERN}$")]


class McpServerConfig(Section):
    url: HttpUrl
    """The server's address. It must speak streamable HTTP."""
    headers: dict[str, str] = {}
    """Headers added to every request."""
    headers_env: dict[str, Variable] = {}
    """Headers whose values are secret, each with the variable that holds it."""
    tools: list[str] | None = None
    """The only tools that any agent may call; `*` stands for any characters. The default is all."""
    timeout_seconds: PositiveFloat = 300
    """Longest time that a call may take."""

    @model_validator(mode="after")
    def _valid(self) -> Self:
        check_headers(self.headers, self.headers_env)
        if self.url.username or self.url.password:
            raise ValueError("`url` must hold no credentials; use `headers_env`")
        return self
