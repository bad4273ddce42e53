"""A YAML document that knows where each of its values stands."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..errors import Problem, Source

KeyPath = tuple[Any, ...]


@dataclass
class Node:
    line: int
    column: int
    value: Any  # A scalar, a list of nodes, or a dict of key to node.
    style: str = ""  # A quote, `|`, `>`, or `flow` for {...} and [...].
    is_tagged: bool = False  # As !!str.
    keys: dict[Any, "Node"] = field(default_factory=dict)
    size: int = 1  # Nodes, characters and levels, with aliases written out.
    characters: int = 0
    height: int = 1
    is_split: bool = False  # A comma cut an expression in it, so its content is noise.

    def data(self) -> Any:
        if isinstance(self.value, dict):
            return {key: node.data() for key, node in self.value.items()}
        if isinstance(self.value, list):
            return [node.data() for node in self.value]
        return self.value


@dataclass
class Document:
    source: Source
    root: Node
    problems: list[Problem]
    warnings: list[Problem] = field(default_factory=list)
    locate: Callable[[Path], Path] = Path  # Where an included file is read from.

    def trail(self, path: KeyPath) -> list[Node]:
        """The nodes along as much of the path as exists."""
        nodes = [self.root]
        for step in path:
            held = nodes[-1].value
            if not (
                isinstance(held, list)
                and isinstance(step, int)
                or isinstance(held, dict)
                and step in held
            ):
                break
            nodes.append(held[step])
        return nodes

    def position_in(self, node: Node, offset: int) -> tuple[int, int]:
        """Where a character of a string stands, whatever its quoting and folding."""
        lines = self.source.lines()
        line, column = node.line, node.column + (node.style in ("'", '"'))
        if node.style in ("|", ">"):
            line, column = line + 1, 0
        wanted = "".join(node.value[:offset].split()) + node.value[offset:].lstrip()[:1]
        found = node.line, node.column
        for character in wanted:
            while line < len(lines) and lines[line].find(character, column) < 0:
                line, column = line + 1, 0
            if line == len(lines):
                return node.line, node.column
            found = line, lines[line].find(character, column)
            column = found[1] + 1
        return found

    def warn(self, node: Node, message: str, help: str) -> None:
        self.warnings.append(
            Problem(self.source, node.line, node.column, f"warning: {message}", help)
        )

    def report(
        self,
        path: KeyPath,
        message: str,
        help: str | None = None,
        *,
        at_key: bool = False,
        offset: int | None = None,
    ) -> None:
        nodes = self.trail(path)
        if any(node.is_split for node in nodes):
            return
        node = nodes[-1]
        if (at_key or node.value is None) and len(nodes) > 1:
            node = nodes[-2].keys.get(path[len(nodes) - 2], node)
        place = node.line, node.column
        if offset is not None and isinstance(node.value, str) and len(self.problems) < 200:
            place = self.position_in(node, offset)
        self.problems.append(Problem(self.source, *place, message, help))
