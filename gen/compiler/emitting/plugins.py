"""Linking another package's check or backend into a script.

Its modules stand in one function, so that their names meet neither the harness's nor the spec's.
"""

import ast
import importlib.util
import re
from dataclasses import dataclass, field
from pathlib import Path

from ...errors import Fault
from ..analysis.python import global_names, parse_module
from ..registry import Plugin, file_of
from .fragments import homes, is_for_the_checker
from .literals import escaped, indent_code


@dataclass
class LinkedPlugin:
    plugin: Plugin
    symbols: set[str] = field(default_factory=set)  # Of the harness.
    futures: set[str] = field(default_factory=set)
    bodies: dict[str, str] = field(default_factory=dict)  # By module, each after those it needs.
    defines: dict[str, str] = field(default_factory=dict)  # The module of each name.

    def refuse(self, path: Path, line: int, cause: str) -> Fault:
        return Fault(f"{path}:{line}: cannot link {self.plugin.symbol} into a script: {cause}")

    def replacement(self, node: ast.ImportFrom, module: str, path: Path) -> list[str] | None:
        """For an import of what the script itself holds."""
        package = module if path.stem == "__init__" else module.rpartition(".")[0]
        source = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
        names, top = [alias.name for alias in node.names], source.partition(".")[0]
        if top == "__future__":
            self.futures.add(ast.unparse(node))
        elif top == "specgen":
            self.symbols.update(names)
        elif top == module.partition(".")[0] and (file := file_of(source)):
            self.add(source, file)
        else:
            return None
        known = {"__future__": names, "specgen": homes()}.get(top, self.defines)
        for name in (name for name in names if name not in known):
            raise self.refuse(
                path, node.lineno, f"{name} is no class, function or constant that can be linked"
            )
        return [f"{alias.asname} = {alias.name}" for alias in node.names if alias.asname]

    def add(self, module: str, path: Path) -> None:
        if module in self.bodies:
            return
        self.bodies[module] = ""
        text = importlib.util.decode_source(path.read_bytes())
        try:
            tree, lines = parse_module(text), text.split("\n")
        except SyntaxError as error:
            raise self.refuse(path, error.lineno or 1, error.msg) from None
        for node in ast.walk(tree):
            imported = node.names if isinstance(node, ast.Import) else []
            tops = {alias.name.partition(".")[0] for alias in imported}
            if isinstance(node, ast.Import) and tops & {"specgen", module.partition(".")[0]}:
                raise self.refuse(path, node.lineno, "write `from MODULE import NAME`")
            if isinstance(node, ast.Global):
                lines[node.lineno - 1] = re.sub(r"\bglobal\b", "nonlocal", lines[node.lineno - 1])
        dropped = tree.body[:1] if ast.get_docstring(tree) else []
        edits: dict[ast.stmt, list[str]] = {
            node: [] for node in tree.body if node in dropped or is_for_the_checker(node)
        }
        for node in tree.body:
            if (
                isinstance(node, ast.ImportFrom)
                and (made := self.replacement(node, module, path)) is not None
            ):
                edits[node] = made
        for node in sorted(edits, key=lambda node: -node.lineno):
            lines[node.lineno - 1 : node.end_lineno] = edits[node]
        own = [n for n in tree.body if not isinstance(n, (ast.Import, ast.ImportFrom))]
        for name in sorted(global_names(ast.unparse(ast.Module(own, [])))[0] - {"__all__"}):
            if (other := self.defines.setdefault(name, module)) != module:
                raise self.refuse(path, 1, f"{other} defines {name} too")
        del self.bodies[module]
        self.bodies[module] = "\n".join(lines).strip("\n")

    def text(self, loader: str, symbol: str) -> str:
        parts = [f"# From {escaped(module)}\n{body}" for module, body in self.bodies.items()]
        body = "\n\n".join([*parts, f"return {self.plugin.symbol}"])
        return f"def {loader}():\n{indent_code(body)}\n\n\n{symbol} = {loader}()\n"


def link_plugin(plugin: Plugin) -> LinkedPlugin:
    assert plugin.path
    (linked := LinkedPlugin(plugin)).add(plugin.module, plugin.path)
    if plugin.symbol not in linked.defines:
        raise linked.refuse(plugin.path, 1, "it is not defined there")
    return linked
