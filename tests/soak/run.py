"""Runs trees and faults side by side, and then looks for what is left over."""

import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from random import Random

import psutil

from sandboxd.scripted import ScriptedModel
from tests.soak.faults import Faults
from tests.soak.machine import Cable
from tests.soak.trees import Tree
from tests.support.model import KEY_ENV, upstreams
from tests.support.server import Server, eventually

WORKERS = 3


def soak(directory, machine, image, seed, turns, faults, seconds):
    """The seed fixes the trees and the order of faults; when each fault lands is up to the machine."""
    cable = Cable(directory / "cable.sock", machine.engine_url)
    endings, injected, began = [], Counter(), time.monotonic()
    failed, no_target = threading.Event(), threading.Event()

    def enough():
        assert time.monotonic() - began < seconds, f"only {_sum(endings).total()} turns and {injected.total()} faults"
        return _sum(endings).total() >= turns and injected.total() >= faults

    def work(number):
        random = Random(f"{seed} worker {number}")
        try:
            while not enough() and not failed.is_set():
                # The turns are spread over the faults, whichever of the two this machine is quicker at.
                ahead = _sum(endings).total() > turns * (injected.total() + 5) / faults
                if ahead and injected.total() < faults and not no_target.is_set():
                    time.sleep(0.1)
                else:
                    endings.append(Tree(server, model, Random(random.random())).run())
        except BaseException:
            failed.set()
            raise

    with ScriptedModel() as model:
        config = {"upstreams": upstreams(model), "sandbox": {"image": image, "spares": 1}}
        server = Server(directory, config, {**KEY_ENV, "DOCKER_HOST": cable.url}).start()
        try:
            random = Random(seed)
            breaker = Faults(server, machine, cable, random)
            with ThreadPoolExecutor(WORKERS) as pool, ExitStack() as leaving:
                leaving.callback(failed.set)
                workers = [pool.submit(work, number) for number in range(WORKERS)]
                first = list(breaker.weights)  # Each kind at least once.
                while injected.total() < faults and not failed.is_set():
                    time.sleep(random.uniform(0.2, 1))
                    kind = first[-1] if first else random.choices(*zip(*breaker.weights.items(), strict=True))[0]
                    if breaker.inject(kind):
                        injected[kind] += 1
                        first = first[:-1]
                        no_target.clear()
                    else:
                        no_target.set()
                for worker in workers:
                    worker.result()
            kept = _check_nothing_is_left(server)
        finally:
            server.close()
    return (
        f"seed {seed}: passed in {time.monotonic() - began:.0f} s\n"
        f"  {_sum(endings).total()} turns in {len(endings)} trees: {dict(_sum(endings).most_common())}\n"
        f"  {injected.total()} faults: {dict(injected.most_common())}\n"
        f"  {kept} sandboxes were kept because a fault broke their saving, and were saved on a second request"
    )


def _sum(endings):
    return sum(list(endings), Counter())


def _check_nothing_is_left(server):
    """Invariant 4. Returns how many sandboxes had to be asked again."""
    eventually(lambda: all(box["state"] == "failed" for box in server.get("/sandboxes")["items"]), 120)
    kept = server.get("/sandboxes")["items"]
    for box in kept:
        server.delete(f"/sandboxes/{box['id']}")
    assert server.get("/threads")["items"] == []
    eventually(lambda: len(server.volumes()) <= 1, 150, "no volume but the spare's")
    process = psutil.Process(server.process.pid)
    assert not process.children(recursive=True)
    eventually(lambda: process.num_fds() < 64, 90, "few descriptors")
    assert server.terminate() == 0
    assert not server.containers() and not server.volumes()
    return len(kept)
