"""The server's configuration file."""

import tomllib
from pathlib import Path

from pydantic import ValidationError

from sandboxd.config.base import Section
from sandboxd.config.egress import EgressConfig
from sandboxd.config.github import GitHubConfig
from sandboxd.config.kubernetes import KubernetesConfig
from sandboxd.config.limits import LimitsConfig
from sandboxd.config.mcp import McpServerConfig, McpServerName
from sandboxd.config.oidc import OidcConfig
from sandboxd.config.providers import ProviderConfig
from sandboxd.config.sandbox import SandboxConfig
from sandboxd.config.server import ServerConfig
from sandboxd.config.telemetry import TelemetryConfig
from sandboxd.config.upstreams import UpstreamConfig
from sandboxd.config.webhooks import WebhookConfig
from sandboxd.errors import Invalid


class Config(Section):
    server: ServerConfig = ServerConfig()
    upstreams: dict[str, UpstreamConfig] = {}
    providers: dict[str, ProviderConfig] = {}
    mcp: dict[McpServerName, McpServerConfig] = {}
    sandbox: SandboxConfig = SandboxConfig()
    limits: LimitsConfig = LimitsConfig()
    egress: EgressConfig = EgressConfig()
    github: GitHubConfig = GitHubConfig()
    kubernetes: KubernetesConfig = KubernetesConfig()
    telemetry: TelemetryConfig = TelemetryConfig()
    oidc: OidcConfig | None = None
    webhooks: dict[str, WebhookConfig] = {}


def load(path: Path) -> Config:
    try:
        return Config.model_validate(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except UnicodeError as error:
        raise Invalid("config", f"{path} is not UTF-8 text; save it as UTF-8") from error
    except (OSError, tomllib.TOMLDecodeError) as error:
        raise Invalid("config", f"{path}: {error}") from error
    except ValidationError as error:
        faults = (
            ": ".join(filter(None, [".".join(map(str, fault["loc"])), fault["msg"].removeprefix("Value error, ")]))
            for fault in error.errors()
        )
        raise Invalid("config", f"{path}: {'; '.join(faults)}") from error
