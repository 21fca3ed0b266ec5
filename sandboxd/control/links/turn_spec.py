"""Turns a stored command into what its runner is sent: the thread's spec, and the text of its messages."""

from base64 import b64encode
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from sandboxd.agents import Definition, enforceable, instructions
from sandboxd.control.auth import identity, thread_tokens
from sandboxd.control.auth.signing import Signer
from sandboxd.control.projects import preferences
from sandboxd.control.threads import agent_definitions
from sandboxd.control.threads.agent_library import AgentLibrary
from sandboxd.errors import Problem
from sandboxd.models.catalog import Catalog
from sandboxd.rules import mcp_tools
from sandboxd.rules.event_types import Attachment, LogEvent
from sandboxd.rules.ids import span_id
from sandboxd.rules.link_messages import CommandBody, CommandHead, CommandOp, CommandParams, MessageText, SpecFields
from sandboxd.rules.sandboxes import services
from sandboxd.rules.sandboxes.sandbox import Project
from sandboxd.rules.trees import attempts, checking, history, prompts
from sandboxd.rules.trees.thread import Thread
from sandboxd.store import events, projects, sandboxes, threads
from sandboxd.store.base import Tx
from sandboxd.store.work import attachments, checkpoints

_RETOLD = ("failover", "sandbox.rebuilt", "thread.forked", "thread.rewound")
"""After these, a harness does not know the thread so far."""


@dataclass(frozen=True)
class StoredCommand:
    """A stored command, with all that the store knows about it."""

    id: int
    op: CommandOp
    body: CommandBody
    thread_id: str
    thread: Thread | None = None
    """Set for a turn, a steer or a check whose attempt still runs."""
    messages: tuple[MessageText, ...] = ()
    attachments: Sequence[Attachment] = ()
    """For a turn, those of all its thread's messages."""
    project: Project | None = None
    builtin_subagents: bool = True
    takes_over: bool = False
    token_stamp: str = ""
    other_projects: tuple[str, ...] = ()
    """The names of those to which the thread may delegate."""
    config_commit: str | None = None

    @property
    def may_delegate(self) -> bool:
        return self.op == "turn" and self.thread is not None and self.thread.is_agent and not self.thread.leaf


def load(tx: Tx, command_id: int, op: CommandOp, thread_id: str, body: CommandBody) -> StoredCommand:
    """Read from the store all that is needed to send a command: its thread, messages and project."""
    if "attempt" not in body or not attempts.is_current(thread := threads.get(tx, thread_id), body["attempt"]):
        return StoredCommand(command_id, op, body, thread_id)
    logged = events.at(tx, thread_id, body["messages"])
    seqs = sorted(body["messages"], key=lambda seq: logged[seq]["type"] not in _RETOLD)
    texts = {seq: _text(tx, thread, logged[seq], seqs) for seq in seqs}
    for seq in body.get("kept", ()):
        if thread.is_agent and logged[seq]["type"] == "message":
            texts[seq] = prompts.kept(texts[seq])
    files = attachments.of_thread(tx, thread_id, from_tools=False) if op == "turn" else []
    messages = tuple(_message(logged[seq], text, files, logged.values()) for seq, text in texts.items())
    stamp = thread_tokens.stamp(tx, thread)
    if op != "turn" or not thread.is_agent:
        return StoredCommand(command_id, op, body, thread_id, thread, messages, files, token_stamp=stamp)
    builtin = preferences.builtin_subagents(tx, thread.user, thread.provider)
    project, takes_over = projects.find(tx, thread.project_id), any(e["type"] == "failover" for e in logged.values())
    agent = identity.agent(tx, thread) if project and project.delegates_to else None
    others = tuple(sorted(projects.names(tx, agent.projects).values())) if agent else ()
    base = _config_commit(tx, thread)
    return StoredCommand(
        command_id, op, body, thread_id, thread, messages, files, project, builtin, takes_over, stamp, others, base
    )


def _config_commit(tx: Tx, thread: Thread) -> str | None:
    """The commit whose agent configuration a restricted thread gets, in the place of an outsider's. Empty if none."""
    if not (thread.restricted and thread.sandbox_id):
        return None
    source = sandboxes.get(tx, thread.sandbox_id).source
    return (source and source.trusted_commit) or ""


def _message(event: LogEvent, text: str, all_files: list[Attachment], beside: Iterable[LogEvent]) -> MessageText:
    """A message for the runner. One that tells the thread so far has the files of the messages that it tells of."""
    message = MessageText(id=str(event["seq"]), text=text)
    if event["type"] == "message":
        message["urgency"] = "now" if event.get("now") else "soon"
        message["attachments"] = event.get("attachments", [])
    elif event["type"] == "question":
        message["urgency"] = "soon"
    elif event["type"] in _RETOLD:
        sent = [file for other in beside if other["type"] == "message" for file in other.get("attachments", ())]
        message["attachments"] = [file for file in all_files if file not in sent]
    return message


def _text(tx: Tx, thread: Thread, event: LogEvent, beside: list[int]) -> str:
    def so_far() -> list[LogEvent]:
        held = history.remembered(events.read(tx, thread.id, before=event["seq"] + 1))
        return [earlier for earlier in held if earlier["seq"] not in beside or earlier["type"] == "thread.forked"]

    match event["type"]:
        case "thread.forked" | "thread.rewound":
            return prompts.retold(so_far())
        case "failover":
            return prompts.handover(so_far())
        case "sandbox.rebuilt":
            latest = checkpoints.latest(tx, thread.id)
            resumes = latest and latest.conversation and checkpoints.piece(tx, latest.sandbox_id, latest.conversation)
            return prompts.rebuilt(event["message"], [] if resumes and "checkpoint" in event["message"] else so_far())
        case "message" | "notice" | "question" | "limit.warning" | "setup.outdated" | "service.failed":
            return event["text"]
    raise AssertionError(f"a {event['type']} event is not a message")


async def params_of(signer: Signer, library: AgentLibrary, command: StoredCommand) -> CommandParams | None:
    """Build the parameters of the runner's `command` call. None if the command's attempt is already over."""
    head, body = CommandHead(id=command.id, thread=command.thread_id), command.body
    if "request_id" in body:
        return {**head, "op": "permission", **body}
    if "attempt" not in body:
        return {**head, "op": "stop"}
    if (thread := command.thread) is None:
        return None
    if command.op == "steer":
        return {**head, "op": "steer", "turn": body["turn"], "attempt": body["attempt"], "message": command.messages[0]}
    traceparent = f"00-{thread.trace_id}-{span_id(thread.id, 'turn', thread.turn)}-01"
    if command.op == "check":
        return {
            **head,
            "op": "check",
            "turn": body["turn"],
            "attempt": body["attempt"],
            "command": thread.check or "",
            "seconds": checking.CHECK_SECONDS,
            "spec": await _spec(signer, library, thread, command),
            "traceparent": traceparent,
        }
    return {
        **head,
        "op": "turn",
        "turn": body["turn"],
        "attempt": body["attempt"],
        "messages": command.messages,
        "attachments": list(command.attachments),
        "spec": await _spec(signer, library, thread, command),
        "traceparent": traceparent,
    }


async def _spec(signer: Signer, library: AgentLibrary, thread: Thread, command: StoredCommand) -> SpecFields:
    local = thread.where == "local"
    spec: SpecFields = {
        "provider": thread.provider,
        "token": thread_tokens.mint(signer, thread.id, command.token_stamp),
        "project_id": thread.project_id,
        "gateway": not local,
        "cwd": thread.cwd,
        "read_only": thread.read_only,
        "answers_in_json": thread.answer_schema is not None,
    }
    if not thread.is_agent or command.op == "check":
        return spec
    role, skills = None, {}
    if thread.agent:
        roster = await agent_definitions.roster(library, thread.user, command.project)
        role = roster.get(thread.agent)
        enforceable(role, thread.provider)
        skills = roster.skills(role)
    model, thinking = _as_defined_now(library.catalog, thread, role)
    route = library.catalog.resolve(thread.provider, model, need_key=not local)
    models, aliases = ({}, {}) if local else library.catalog.served(route)
    told = instructions(
        provider=thread.provider,
        role=role,
        can_delegate=not thread.leaf,
        is_child=thread.parent_id is not None and not thread.side,
        local=local,
        other_projects=command.other_projects,
    )
    told = "\n\n".join([told, *prompts.held_to(thread.check, thread.answer_schema)])
    if command.project and command.project.effective.services and not local:
        told += "\n\n" + services.instructions(command.project.effective.services)
    if role and role.checkout_skills:
        told += f"\n\nBefore you start, load these skills: {', '.join(role.checkout_skills)}."
    if thread.side:
        told += "\n\n" + prompts.SIDE_CHAT.format(main=thread.parent_id)
    return spec | {
        "model": model and route.model,
        "thinking": thinking,
        "instructions": told,
        "upstream": route.upstream,
        "upstreams": route.upstreams,
        "models": models,
        "aliases": aliases,
        "tools": role.tools if role else None,
        "skills": {name: {k: v for k, v in files.items() if isinstance(v, str)} for name, files in skills.items()},
        "binary_skill_files": {
            name: {path: b64encode(data).decode() for path, data in files.items() if isinstance(data, bytes)}
            for name, files in skills.items()
        },
        "role_mcp": thread.mcp,
        "role_notes": role.notes if role else (),
        "builtin_subagents": command.builtin_subagents and not thread.leaf,
        "web_tools": bool(
            command.project and command.project.web_tools and not local and (role and role.tools) is None
        ),
        "fork_of": thread.parent_id if thread.side else None,
        "foreground_seconds": library.config.limits.foreground_seconds,
        "mcp": {
            name: {"url": f"/mcp/{name}"} for name in mcp_tools.servers(command.project, thread, library.config.mcp)
        },
        "agent_config": not command.project or command.project.agent_config,
        "config_commit": command.config_commit,
        "acp": route.acp,
        "takes_over": command.takes_over,
        "can_fail_over": len(thread.pool) > len(thread.tried) + 1,
    }


def _as_defined_now(catalog: Catalog, thread: Thread, role: Definition | None) -> tuple[str | None, str | None]:
    """The model and thinking level for this turn.

    A child follows its agent's overrides when it resumes; its runner keeps a live process as it is.
    """
    model, thinking = thread.model, thread.thinking
    if role is None or thread.parent_id is None:
        return model, thinking
    if "thinking" not in thread.pinned:
        thinking = role.thinking
    if "model" not in thread.pinned and (role.model or not thread.pool) and not thread.tried:
        with suppress(Problem):  # A conversation cannot move to another harness.
            need_key = thread.where != "local"
            if role.model:
                model = catalog.route_for(catalog.canonical(role.model), thread.provider, need_key=need_key).model
            else:  # On someone's machine, their own settings choose.
                model = catalog.resolve(thread.provider, None).model if need_key else None
    return model, thinking
