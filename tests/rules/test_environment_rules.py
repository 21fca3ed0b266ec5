"""Which environments are cloned, built on and dropped."""

import random
from dataclasses import replace

import pytest

from sandboxd.rules.sandboxes import environment as rules
from sandboxd.rules.sandboxes.environment import Environment
from sandboxd.rules.sandboxes.sandbox import Project

PROJECT = Project("pr-1", "shop", "https://git.example.test/shop", 0, setup="npm ci")
NOW = 10 * rules.LIFE_SECONDS


def random_environment(chance, number):
    restricted, age = chance.random() < 0.3, chance.uniform(0, 1.2 * rules.LIFE_SECONDS)
    project = chance.choice([PROJECT, PROJECT, replace(PROJECT, setup="make")])
    return Environment(
        id=f"en-{number}",
        project_id=PROJECT.id,
        recipe=rules.recipe(project, chance.choice("aab"), restricted=restricted),
        inputs=str(number),
        commit="c",
        ref="main",
        on_trunk=chance.random() < 0.5,
        restricted=restricted,
        builder=chance.choice(["sb-alive", "sb-gone"]),
        created_at=NOW - age,
        based_at=NOW - age,
        used_at=NOW - chance.uniform(0, age),
        state=chance.choice(["ready", "ready", "ready", "building", "failed"]),
    )


@pytest.mark.parametrize(
    "change", [{"setup": "make"}, {"env": {"CI": "1"}}, {"image": "other"}, {"repo": "x"}, {"submodules": ["x"]}]
)
def test_whatever_set_up_sees_is_in_the_recipe(change):
    recipes = {
        rules.recipe(project, image, restricted=restricted)
        for project in (PROJECT, replace(PROJECT, push=True, revision=7), replace(PROJECT, **change))
        for image in "ab"
        for restricted in (False, True)
    }
    assert len(recipes) == 8


def test_collection_is_bounded_settles_and_keeps_what_is_in_use():
    for seed in range(300):
        chance = random.Random(seed)
        known = [random_environment(chance, number) for number in range(chance.randrange(40))]
        dropped = rules.unwanted(known, PROJECT, {"sb-alive"}, NOW)
        kept = [each for each in known if each not in dropped]
        assert rules.unwanted(kept, PROJECT, {"sb-alive"}, NOW) == [], seed
        ready = [each for each in kept if each.state == "ready"]
        assert len(ready) <= 2 * (rules.MOST_READY + 1) and rules.current(ready, PROJECT) == ready
        assert all(rules.ready(kept, each.recipe, each.inputs, NOW) is each for each in ready)
        assert all(rules.seed(kept, each.recipe, NOW) is rules.seed(known, each.recipe, NOW) for each in ready)
        building = [each for each in known if each.state == "building"]
        assert all((each in kept) == (each.builder == "sb-alive") for each in building)
        assert rules.unwanted(known, None, set(), NOW) == known
