"""The harness's modules, read as text: what each defines, uses and imports."""

import ast
import functools
import posixpath
import re
from collections.abc import Iterable
from dataclasses import dataclass

from ..analysis.python import global_names, import_bindings
from ..registry import RUNTIME


@dataclass(frozen=True)
class Fragment:
    title: str
    body: str
    needs: tuple[str, ...]
    imports: tuple[tuple[str, str], ...]  # The name that each binds, and what it is.
    from_imports: frozenset[str]
    defines: frozenset[str]
    uses: frozenset[str]


@functools.cache
def fragment_texts() -> dict[str, str]:
    """By dotted name. No script compares environments, or runs another's text."""
    paths = sorted(path.relative_to(RUNTIME) for path in RUNTIME.rglob("[!_]*.py"))
    return {
        ".".join(path.with_suffix("").parts): (RUNTIME / path).read_text("utf-8")
        for path in paths
        if path.parts[0] not in ("across", "live")
    }


@functools.cache
def homes() -> dict[str, str]:
    """The fragment that defines each class and function."""
    return {
        symbol: name
        for name, text in fragment_texts().items()
        for symbol in re.findall(r"^(?:class|def) (\w+)", text, re.M)
    }


def is_for_the_checker(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"


def parse_fragment(name: str, text: str) -> Fragment:
    """Its docstring and its imports come first."""
    tree, path = ast.parse(text), name.replace(".", "/")
    imports: list[tuple[str, str]] = []
    needs, from_imports, start = [], set(), tree.body[0].end_lineno
    for node in tree.body[1:]:
        if isinstance(node, ast.ImportFrom) and node.level:
            target = posixpath.normpath(f"{path}/{'../' * node.level}{node.module}")
            needs.append(target.replace("/", "."))
        elif isinstance(node, ast.ImportFrom):
            bound = [pair for pair in import_bindings(node) if pair[0] != "TYPE_CHECKING"]
            imports += bound
            from_imports |= {target for _, target in bound}
        elif isinstance(node, ast.Import):
            imports += [(alias.name.partition(".")[0], alias.name) for alias in node.names]
        elif not is_for_the_checker(node):
            break
        start = node.end_lineno
    body = "\n".join(text.split("\n")[start:]).strip("\n")
    title = (ast.get_docstring(tree) or name).partition("\n")[0]
    return Fragment(
        title, body, tuple(needs), tuple(imports), frozenset(from_imports), *global_names(body)
    )


@functools.cache
def read_fragment(name: str) -> Fragment:
    return parse_fragment(name, fragment_texts()[name])


def closure(names: Iterable[str]) -> list[Fragment]:
    """The fragments and all that they import, each after what it needs."""
    ordered: dict[str, Fragment] = {}

    def visit(name: str) -> None:
        if name not in ordered:
            for need in read_fragment(name).needs:
                visit(need)
            ordered[name] = read_fragment(name)

    for name in names:
        visit(name)
    return list(ordered.values())
