"""Makes a JVM use the sandbox's proxy and home folder, though it reads neither HTTPS_PROXY nor HOME."""

from collections.abc import Mapping

_NAME = "JAVA_TOOL_OPTIONS"
# Maven 3.9 and Maven 4 otherwise take a proxy only from their settings file.
_MAVEN = ("aether.connector.http.useSystemProperties", "aether.transport.apache.useSystemProperties")


def variables(env: Mapping[str, str], proxy_port: int) -> dict[str, str]:
    """What to add to a process's finished environment. The options that it has are kept."""
    hosts = (host.strip() for host in env.get("NO_PROXY", "").split(","))
    direct = [
        "127.*",
        *(f"*{host}" if host[0] == "." else f"[{host}]" if ":" in host else host for host in hosts if host),
    ]
    options = [f"-Duser.home={env['HOME']}", env.get(_NAME, "")]
    for scheme in ("http", "https"):
        options += [f"-D{scheme}.proxyHost=127.0.0.1", f"-D{scheme}.proxyPort={proxy_port}"]
    options += [f"-Dhttp.nonProxyHosts={'|'.join(direct)}", *(f"-D{name}=true" for name in _MAVEN)]
    return {_NAME: " ".join(filter(None, options))}
