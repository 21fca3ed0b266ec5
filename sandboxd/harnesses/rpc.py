"""JSON-RPC, as Codex and ACP agents speak it."""

from abc import abstractmethod
from collections.abc import Callable

from sandboxd.harnesses.agent import Agent
from sandboxd.harnesses.channel import Json, RequestFailed
from sandboxd.harnesses.turn import Turn


class RpcAgent(Agent):
    """An agent that speaks JSON-RPC."""

    essential_notifications: tuple[str, ...] = ()

    @abstractmethod
    async def notified(self, turn: Turn, method: str, params: Json) -> None: ...

    @abstractmethod
    async def asked(self, method: str, params: Json, reply: Callable[[Json], Json]) -> bool:
        """Take a request from the agent, if it is one that we know. `reply` wraps a result for sending."""

    async def call(self, method: str, params: Json) -> Json:
        result = await self.channel.request(lambda id: {"jsonrpc": "2.0", "id": id, "method": method, "params": params})
        if not isinstance(result, dict):
            raise RequestFailed(f"{self.title} answered {method} with something other than an object.")
        return result

    def notify(self, method: str, params: Json) -> None:
        self.channel.send({"jsonrpc": "2.0", "method": method, "params": params})

    def describe(self, message: Json) -> tuple[str, bool]:
        kind = str(message.get("method") or "response")
        return kind, "id" in message or kind in self.essential_notifications

    async def handle(self, message: Json) -> None:
        method, params = message.get("method"), message.get("params") or {}
        if method is None:
            error = message.get("error")
            cause = error and " ".join(str(part) for part in (error.get("message"), error.get("data")) if part)
            self.channel.answer(message["id"], message.get("result"), cause)
        elif "id" in message:
            envelope = {"jsonrpc": "2.0", "id": message["id"]}
            if not await self.asked(method, params, lambda result: {**envelope, "result": result}):
                self.channel.send({**envelope, "error": {"code": -32601, "message": "Nobody is there to answer."}})
        elif turn := self.live_turn:
            await self.notified(turn, method, params)
