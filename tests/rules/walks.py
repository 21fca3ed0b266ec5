"""Seeded random walks over a state machine's steps. They go deeper in a second than Hypothesis does."""

import inspect
import random


def walk(machine, walks, steps):
    """Call random `step_*` methods, each with a `random.Random`, and every `check_*` after each; then `finish`."""
    methods = dict(inspect.getmembers(machine, inspect.isfunction))
    moves = [method for name, method in methods.items() if name.startswith("step_")]
    checks = [method for name, method in methods.items() if name.startswith("check_")]
    for seed in range(walks):
        chance, history = random.Random(seed), []
        weights = [chance.choice([0.1, 1, 1, 4]) for _ in moves]
        world = machine(chance)
        try:
            for move in chance.choices(moves, weights, k=steps):
                history.append(move.__name__)
                move(world, chance)
                for check in checks:
                    check(world)
            if "finish" in methods:
                world.finish()
        except AssertionError as error:
            error.add_note(f"seed {seed}, after {' '.join(history)}")
            raise
