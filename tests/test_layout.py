"""The shape of the source tree. `lint-imports` checks which way its imports point."""

from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import grimp

import sandboxd

SOURCE = Path(sandboxd.__file__).parent
LISTS = ("cli/commands", "api/routes", "store/migrations/versions")
"""Folders with one file for each thing of a kind, which grow without becoming harder to read."""


def test_no_folder_has_more_than_20_modules():
    modules = (path.relative_to(SOURCE) for path in SOURCE.rglob("*.py") if path.name != "__init__.py")
    sizes = Counter(str(path.parent) for path in modules if not any(map(path.is_relative_to, LISTS)))
    assert sizes["control/threads"] > 0
    assert {folder: size for folder, size in sizes.items() if size > 20} == {}


def test_no_module_imports_itself_by_way_of_others():
    """Imports inside functions and under `TYPE_CHECKING` count. A failure lists the circle."""
    graph = grimp.build_graph("sandboxd", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    order = list(TopologicalSorter(imports).static_order())
    assert order.index("sandboxd.control.trees") < order.index("sandboxd.control.plane")
