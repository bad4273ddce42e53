"""The rules of docs/architecture.md that a program can check."""

import ast
import graphlib
import importlib.util

import pytest

from specgen.compiler.registry import registered
from support import ROOT

GENERIC = ["runtime/core", "runtime/script", "runtime/extras", "runtime/live", "compiler/analysis"]
GENERIC += ["compiler/reading", "testing"]
USE_THE_WORDS = ["closing_table.py", "ending.py"]  # As a column's head, and as a command.


def runtime_imports():
    found = {}
    for path in (ROOT / "gen/runtime").rglob("[!_]*.py"):
        name = ".".join(path.relative_to(ROOT).with_suffix("").parts)
        nodes = (n for n in ast.walk(ast.parse(path.read_text())) if isinstance(n, ast.ImportFrom))
        package = name.rpartition(".")[0]
        found[name] = {
            importlib.util.resolve_name("." * n.level + n.module, package) for n in nodes if n.level
        }
    return found


def test_the_harness_has_no_import_circle_even_for_types():
    imports = runtime_imports()
    assert set(graphlib.TopologicalSorter(imports).static_order()) == imports.keys()


def test_the_core_imports_only_values():
    folders = {
        target.split(".")[2]
        for name, targets in runtime_imports().items()
        if ".core." in name
        for target in targets
    }
    assert folders == {"core", "values"}


@pytest.mark.parametrize("folder", GENERIC)
def test_no_check_is_named_outside_its_own_files(folder):
    checks = registered("checks")
    symbols = {plugin.symbol for plugin in checks.values()}
    found = [
        f"{path.name}:{node.lineno}"
        for path in (ROOT / "gen" / folder).glob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if (isinstance(node, ast.Constant) and node.value in checks)
        or (isinstance(node, ast.alias) and node.name in symbols)
        if path.name not in USE_THE_WORDS
    ]
    assert found == []
