"""Joining harness fragments into the flat text below a script's marker line."""

import ast
import functools
import posixpath
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from importlib import resources

from .python import BUILTINS, global_names, import_bindings

SECTION = "# ---- "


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
def read_fragment(name: str) -> Fragment:
    path = name.replace(".", "/")
    text = (resources.files("specgen.templates") / f"{path}.py").read_text("utf-8")
    tree = ast.parse(text)
    imports: list[tuple[str, str]] = []
    needs, from_imports, start = [], set(), tree.body[0].end_lineno
    for node in tree.body[1:]:
        if not isinstance(node, (ast.Import, ast.ImportFrom)):
            break
        start = node.end_lineno
        if isinstance(node, ast.ImportFrom) and node.level:
            target = posixpath.normpath(f"{path}/{'../' * node.level}{node.module}")
            needs.append(target.replace("/", "."))
        elif isinstance(node, ast.ImportFrom):
            imports += import_bindings(node)
            from_imports |= {target for _, target in import_bindings(node)}
        else:
            imports += [
                (alias.name.partition(".")[0], alias.name) for alias in node.names
            ]
    body = "\n".join(text.split("\n")[start:]).strip("\n")
    title = ast.get_docstring(tree) or name
    return Fragment(
        title,
        body,
        tuple(needs),
        tuple(imports),
        frozenset(from_imports),
        *global_names(body),
    )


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


def import_lines(
    fragments: list[Fragment], present: set[tuple[str, str]], renames: dict[str, str]
) -> list[str]:
    """One sorted block, without the imports that the scenario has already made."""
    is_from = {target for fragment in fragments for target in fragment.from_imports}
    plain: set[str] = set()
    members: dict[str, set[str]] = {}
    for name, target in {
        pair for fragment in fragments for pair in fragment.imports
    } - present:
        alias = f" as {renames[name]}" if name in renames else ""
        if target in is_from:
            module, _, member = target.rpartition(".")
            members.setdefault(module, set()).add(member + alias)
        elif alias and "." in target:
            raise ValueError(f"`import {target}` cannot be renamed; use a from-import")
        else:
            plain.add(f"import {target}{alias}")
    for name in renames.keys() & BUILTINS:
        members.setdefault("builtins", set()).add(f"{name} as {renames[name]}")
    lines = sorted(plain) + [
        f"from {m} import {', '.join(sorted(members[m]))}" for m in sorted(members)
    ]
    return sorted(
        lines,
        key=lambda line: line.split()[1].partition(".")[0]
        not in sys.stdlib_module_names,
    )
