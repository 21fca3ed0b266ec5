import pytest

from tests.harnesses.host import Thread


@pytest.fixture
async def threads(tmp_path, harness_bin, model):
    """Makes threads that share a workspace and the scripted model."""
    made = []

    def make(**options):
        made.append(Thread(tmp_path, f"t{len(made)}", harness_bin, model.url, **options))
        return made[-1]

    yield make
    for thread in made:
        await thread.end()
