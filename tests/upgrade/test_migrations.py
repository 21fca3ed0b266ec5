"""A database that a release made has run its migrations already, so a change to one would never reach it."""

from pathlib import Path

import pytest

from tests.upgrade.releases import RELEASES, ROOT


@pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.version)
def test_released_migrations_are_unchanged(release):
    released = release.files("sandboxd/store/migrations/versions")
    migrations = {path: content for path, content in released.items() if Path(path).name[0].isdigit()}
    assert Path(max(migrations)).name.startswith(f"{release.format}_")
    for path, content in migrations.items():
        assert (ROOT / path).read_bytes() == content, f"{path} is released; make a new one with scripts/new-migration"


def test_no_two_migrations_have_one_number():
    numbers = sorted(path.name[:4] for path in ROOT.glob("sandboxd/store/migrations/versions/[0-9]*.py"))
    assert numbers == [f"{number:04}" for number in range(1, len(numbers) + 1)]
