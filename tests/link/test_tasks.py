"""Racing, owning and cancelling tasks: nothing runs on after its owner, and no error goes unseen that matters."""

import asyncio

import pytest

from sandboxd.tasks import TaskSet, background, failure_of, race


async def returns(value, passes=0):
    for _ in range(passes):
        await asyncio.sleep(0)
    return value


async def raises():
    raise LookupError


async def lingers(ended):
    """Never returns, and takes a while to clean up."""
    try:
        await asyncio.Event().wait()
    finally:
        ended.append(await returns("cleaned up", passes=5))


async def test_a_race_ends_as_its_first_does_once_the_rest_are_over():
    ended = []
    assert await race(lingers(ended), returns("won", passes=2)) == "won"
    with pytest.raises(LookupError):
        await race(lingers(ended), raises())
    assert ended == ["cleaned up"] * 2


async def test_the_earlier_contender_wins_a_tie():
    assert await race(returns("won"), raises()) == "won"
    with pytest.raises(LookupError):
        await race(raises(), returns("lost"))


async def test_a_helper_ends_a_race_only_by_failing():
    assert await race(failure_of(returns("helper")), returns("work", passes=9)) == "work"
    with pytest.raises(LookupError):
        await race(failure_of(raises()), lingers([]))


async def test_a_cancelled_race_ends_its_own_contenders_and_no_other_owners():
    ended, watched = [], asyncio.get_running_loop().create_future()
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(0):
            await race(lingers(ended), watched)
    assert (ended, watched.done()) == (["cleaned up"], False)


async def test_a_block_that_fails_still_ends_its_background_task():
    ended = []
    with pytest.raises(LookupError):
        async with background(lingers(ended)):
            await asyncio.sleep(0)
            await raises()
    assert ended == ["cleaned up"]


async def test_a_set_outlives_one_failure_and_closes_the_rest():
    ended, tasks = [], TaskSet()
    lingering = tasks.start(lingers(ended))
    with pytest.raises(LookupError):
        await tasks.start(raises())
    await tasks.wait(timeout=0)
    assert not lingering.done()
    await tasks.close()
    assert ended == ["cleaned up"]
