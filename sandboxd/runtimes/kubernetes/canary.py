"""Finds out whether the cluster enforces the sandboxes' network policy. Nothing in the API says so.

A pod like a sandbox tries two ports of this server: the one that the policy allows, and a listener opened for the test.
"""

import asyncio
import inspect
import os
import time
from contextlib import suppress

from sandboxd.config import Config
from sandboxd.errors import Problem, Unavailable
from sandboxd.runtimes.kubernetes import objects, probe, status, tripwire
from sandboxd.runtimes.kubernetes.api import Json
from sandboxd.runtimes.kubernetes.pods import Pods
from sandboxd.tasks import cancel

LABEL = "sandboxd.canary"
_TRUST_SECONDS = 3600
_DOUBT_SECONDS = 30
_ABANDONED_SECONDS = 30


class Canary:
    def __init__(self, config: Config, pods: Pods) -> None:
        self._config, self._pods = config, pods
        self._enforced: bool | None = None
        self._due_at = 0.0
        self._checking: asyncio.Task[Problem | None] | None = None
        # One name for all of this process's checks, so that a pod that waits for a node keeps its place.
        self._word = os.urandom(6).hex()
        self._listener: asyncio.Server | None = None

    def check(self) -> None:
        """Raises if the policy is known to be ignored. An old verdict is renewed in the background."""
        if self._config.kubernetes.network == "open":
            return
        if self._enforced is not None and time.monotonic() >= self._due_at:
            self._start_check()
        if self._enforced is False:
            raise Unavailable(
                "network_policy",
                f"a pod in {self._config.kubernetes.namespace} reached a port that its NetworkPolicy should block, "
                f"so no sandbox is started; {tripwire.FIX}",
            )

    async def require(self) -> None:
        """Raises if the policy is ignored, as `check` does, but waits for the first verdict."""
        unknown = self._enforced is None and self._config.kubernetes.network != "open"
        if unknown and (problem := await asyncio.shield(self._start_check())):
            raise Unavailable(problem.code, problem.message)
        self.check()

    async def sweep(self, pod: Json) -> None:
        """Delete a canary whose server died before it could."""
        settings = self._config.kubernetes
        longest = settings.schedule_timeout_seconds + settings.start_timeout_seconds
        ours = pod["metadata"]["labels"].get(LABEL) == self._word and self._checking and not self._checking.done()
        if not ours and status.age(pod) > (_ABANDONED_SECONDS if status.finished(pod) else longest):
            await self._pods.api.delete("pods", pod)

    async def close(self) -> None:
        if self._checking:
            await cancel(self._checking)
        await self._clean_up()

    def _start_check(self) -> asyncio.Task[Problem | None]:
        if self._checking is None or self._checking.done():
            self._checking = asyncio.create_task(self._renew_verdict(), name="canary")
        return self._checking

    async def _renew_verdict(self) -> Problem | None:
        self._due_at = time.monotonic() + _DOUBT_SECONDS
        try:
            self._enforced = await self._probe()
        except Problem as problem:
            if problem.code != "capacity":
                await self._clean_up()
            return problem
        self._due_at = time.monotonic() + (_TRUST_SECONDS if self._enforced else _DOUBT_SECONDS)
        await self._clean_up()
        return None

    async def _probe(self) -> bool:
        pods, url, name = self._pods, self._pods.control_url, f"canary-{self._word}"
        await pods.watch.check()
        if self._listener is None:
            # A pod from an earlier check tried a port that is closed by now, which would look like enforcement.
            if (earlier := await pods.api.get(f"pods/{name}")) and not await pods.end(earlier):
                raise Unavailable("capacity", f"the pod {name} is still ending")
            self._listener = await tripwire.listen(self._config.kubernetes, self._word)
        host, port = self._listener.sockets[0].getsockname()[:2]
        arguments = [(url.host or "").strip("[]"), str(url.port), host, str(port), self._word]
        metadata = pods.metadata(name, {LABEL: self._word})
        if not await pods.api.get(f"pods/{name}"):
            script = inspect.getsource(probe)
            await pods.create(
                "pods", objects.probe_pod(self._config, metadata, script, arguments, await pods.aliases())
            )
        verdicts = (probe.ENFORCED, probe.IGNORED, probe.CUT_OFF)
        verdict = _exit_code(await pods.started(name, lambda pod: _exit_code(pod) in verdicts))
        if verdict == probe.CUT_OFF:
            fix = "check kubernetes.control_url, and that network policies let sandboxes reach the server"
            raise Unavailable("control_unreachable", f"a pod cannot reach {url}; {fix}")
        return verdict == probe.ENFORCED

    async def _clean_up(self) -> None:
        if self._listener:
            self._listener.close()
            self._listener = None
            with suppress(Problem):
                if pod := await self._pods.api.get(f"pods/canary-{self._word}"):
                    await self._pods.api.delete("pods", pod)


def _exit_code(pod: Json) -> int | None:
    return status.state(pod, "terminated").get("exitCode")
