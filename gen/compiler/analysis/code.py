"""Reading `imports`, `code` and `include`."""

import ast
import importlib.util
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from itertools import dropwhile
from typing import Any

from ..errors import Problem, Source
from ..reading.document import KeyPath
from ..reading.load import MAX_BYTES
from .expressions import Reader, Scope
from .model import Code, Lines
from .python import (
    first_use,
    global_names,
    import_bindings,
    imported_packages,
    node_offset,
    offset_of,
    parse_module,
)

# Takes an offset in the text, a message and a help.
Report = Callable[[int, str, str | None], None]


@dataclass(frozen=True)
class Piece:
    text: str
    tree: ast.Module
    report: Report
    origin: str | None = None


def is_future(node: ast.stmt) -> bool:
    return isinstance(node, ast.ImportFrom) and node.module == "__future__"


def is_main_guard(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'"


def parse_piece(
    reader: Reader, text: str, report: Report, origin: str | None = None
) -> list[Piece]:
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    try:
        tree = parse_module(text)
    except SyntaxError as error:
        report(
            offset_of(text, error.lineno or 1, (error.offset or 1) - 1),
            f"invalid Python: {error.msg}",
            None,
        )
        reader.is_partial = True
        return []
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.names[0].name == "*":
            report(
                node_offset(text, node.names[0]),
                "`import *` hides which names exist",
                "list the names",
            )
            reader.is_partial = True
        elif isinstance(node, ast.ImportFrom) and node.level:
            help = "a script is no package; list that file under `include`"
            report(node_offset(text, node), "relative imports cannot work", help)
    return [Piece(text, tree, report, origin)]


def in_spec(reader: Reader, path: KeyPath) -> Report:
    return lambda offset, message, help: reader.document.report(path, message, help, offset=offset)


def read_import(reader: Reader, path: KeyPath, text: str) -> list[Piece]:
    if not re.match(r"\s*(import|from)\s", text):
        is_cut = reader.document.trail(path)[-2].style == "flow" and path[-1] > 0
        help = f"write `import {text}`"
        if is_cut:
            help += ", or quote an import that has commas"
        reader.document.report(path, "this is not an import statement", help)
        reader.is_partial = True
        return []
    pieces = parse_piece(reader, text.strip(), in_spec(reader, path))
    for node in pieces[0].tree.body if pieces else []:
        if not isinstance(node, (ast.Import, ast.ImportFrom)):
            reader.document.report(path, "this is more than an import", "move it to `code`")
    return pieces


def read_include(reader: Reader, path: KeyPath, name: str) -> list[Piece]:
    file = reader.document.locate(reader.document.source.path.parent / name)
    try:
        with file.open("rb") as opened:
            content = opened.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise ValueError("it is larger than 1 MiB")
        source = Source(file, importlib.util.decode_source(content))
    except (OSError, SyntaxError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        reader.document.report(
            path, f"cannot include {name}: {cause}", "the path is relative to the spec"
        )
        reader.is_partial = True
        return []

    def report(offset: int, message: str, help: str | None) -> None:
        before = source.text[:offset].split("\n")
        reader.document.problems.append(
            Problem(source, len(before) - 1, len(before[-1]), message, help)
        )

    return parse_piece(reader, source.text, report, file.name)


def read_path(reader: Reader, given: str | list[str | None]) -> tuple[str, ...]:
    """A mistyped folder would leave an installed copy of the package to be tested."""
    folders = [given] if isinstance(given, str) else given
    for index, name in enumerate(folders):
        if name and not os.path.isdir(folder := reader.document.source.path.parent / name):
            message = f"there is no folder {os.path.abspath(folder)}"
            reader.document.report(("path", index), message, "the path is relative to the spec")
    return tuple(filter(None, folders))


def inlined_lines(piece: Piece, own: frozenset[str]) -> list[str | None]:
    """With None for those that are left out."""
    lines: list[str | None] = list(piece.text.split("\n"))
    for node in piece.tree.body:
        # The script is __main__, which an imported file would not be.
        if is_future(node) or (piece.origin and is_main_guard(node)):
            for number in range(node.lineno - 1, node.end_lineno or node.lineno):
                lines[number] = None
    for inner in ast.walk(piece.tree):
        # A variant's code stands in a function, to keep its names from other variants.
        if isinstance(inner, ast.Global) and own & set(inner.names):
            if not own >= set(inner.names) or inner in piece.tree.body:
                message = "`global` here must stand in a function, and not mix the variant's names with shared ones"
                piece.report(node_offset(piece.text, inner), message, None)
            line = lines[inner.lineno - 1] or ""
            lines[inner.lineno - 1] = re.sub(r"\bglobal\b", "nonlocal", line, count=1)
    return lines


def joined(lines: list[str | None]) -> str:
    return "\n".join(line for line in lines if line is not None).strip("\n")


def lines_kept(places: Lines, lines: list[str | None]) -> Lines:
    """The places of those that `joined` keeps."""
    kept = [pair for pair in zip(places.numbers, lines, strict=False) if pair[1] is not None]
    return Lines(
        places.file, tuple(number for number, _ in dropwhile(lambda pair: not pair[1], kept))
    )


def plain_imports(piece: Piece) -> frozenset[tuple[str, str]]:
    imports = [n for n in piece.tree.body if isinstance(n, (ast.Import, ast.ImportFrom))]
    rest = ast.Module([n for n in piece.tree.body if n not in imports], [])
    rebound = global_names(ast.unparse(rest))[0]
    return frozenset(
        pair for node in imports for pair in import_bindings(node) if pair[0] not in rebound
    )


def read_code(
    reader: Reader, path: KeyPath, data: dict[str, Any], shared: frozenset[str]
) -> tuple[Code, ...]:
    """`path` is empty for the spec's own, else a variant's."""
    places: dict[Piece, Lines] = {}
    for key, read in (("imports", read_import), ("include", read_include)):
        for index, text in enumerate(data.get(key, [])):
            for piece in read(reader, (*path, key, index), text) if text is not None else ():
                in_file = Lines(piece.origin or "", tuple(range(1, piece.text.count("\n") + 2)))
                places[piece] = (
                    in_file if piece.origin else reader.lines_of((*path, key, index), piece.text)
                )
    if "code" in data:
        for piece in parse_piece(reader, data["code"], in_spec(reader, (*path, "code"))):
            places[piece] = reader.lines_of((*path, "code"), piece.text)
    pieces = list(places)
    names = [global_names(piece.text) for piece in pieces]
    own = frozenset(name for bound, _ in names for name in bound)
    scope = Scope(module=shared | own)
    found = []
    for piece, (bound, read_names) in zip(pieces, names, strict=True):
        for name in sorted(read_names):
            use = first_use(piece.tree, name)
            if use and not scope.knows(name) and not reader.is_partial:
                help = reader.help_for_name(name, scope)
                if name in (*reader.declared, "device", "dtype", "model"):
                    help = f"code runs once, before any case; pass `{name}` as an argument"
                piece.report(node_offset(piece.text, use), f"unknown name `{name}`", help)
        futures = tuple(ast.unparse(node) for node in piece.tree.body if is_future(node))
        lines = inlined_lines(piece, own if path else frozenset())
        modules = imported_packages(piece.tree)
        found.append(
            Code(
                joined(lines),
                bound,
                read_names,
                modules,
                plain_imports(piece),
                futures,
                piece.origin,
                joined(inlined_lines(piece, frozenset())),
                lines_kept(places[piece], lines),
            )
        )
    return tuple(found)
