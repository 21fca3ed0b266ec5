"""The control plane's side of the gateway's MCP servers: what a thread may call, and the log of its calls."""

from sandboxd.control.trees import Trees
from sandboxd.errors import Forbidden
from sandboxd.gateway.base import McpCaller
from sandboxd.rules import mcp_tools
from sandboxd.rules.event_types import McpCalled
from sandboxd.rules.trees.thread import Thread
from sandboxd.store import projects
from sandboxd.store.base import Tx

_EVENT_BYTES = 300


def caller(tx: Tx, thread: Thread, server: str) -> McpCaller:
    project = projects.find(tx, thread.project_id)
    if grant := mcp_tools.grant(project, thread, server):
        return McpCaller(thread.id, thread.root_id, thread.turn, grant)
    if thread.restricted:
        cause = "it is restricted, as it began from an outsider's code or words"
    elif project is None:
        cause = "it has no project"
    elif server in map(mcp_tools.server_of, project.mcp):
        cause = f"its agent definition {thread.agent} does not name it"
    else:
        cause = f"an administrator can allow it: sandboxd project set {project.name} --mcp {server}"
    raise Forbidden("withheld", f"thread {thread.id} does not get MCP server {server}; {cause}")


def record(tx: Tx, trees: Trees, by: McpCaller, call: McpCalled) -> None:
    with trees.locked(tx, by.root_id, [by.thread_id]) as tree:
        if thread := tree.threads.get(by.thread_id):
            tree.log_reported(thread, call, tree.now, by.turn, _EVENT_BYTES)
