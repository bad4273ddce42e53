"""Warnings on plain data that YAML reads as text, where another value was likely meant."""

import re
from collections.abc import Iterator
from typing import Any

from ..reading.document import Document, Node
from ..reading.load import read_scalar
from ..reading.validate import grids_of, setting_schemas, spell
from .expressions import Reader

MEANINGS = {"yes": "true", "on": "true", "no": "false", "off": "false", "None": "null"}


def texts_in(node: Node) -> Iterator[Node]:
    if isinstance(node.value, (list, dict)):
        for held in node.value.values() if isinstance(node.value, dict) else node.value:
            yield from texts_in(held)
    elif isinstance(node.value, str) and not node.is_tagged:
        yield node


def warn_of_text(document: Document, node: Node) -> None:
    text, keep = node.value, "if text is meant, write"
    if node.style and text and not isinstance(value := read_scalar(text), (str, type(None))):
        help = f"drop the quotes; {keep} !!str {text}"
        document.warn(node, f'"{text}" is text, not the value {spell(value)}', help)
    elif not node.style and (meant := MEANINGS.get(text) or MEANINGS.get(text.lower())):
        message = f"`{text}` is text, which counts as true"
        document.warn(node, message, f'write {meant}; {keep} "{text}"')
    elif not node.style and re.fullmatch(r"[-+]?\d{1,3}([_,]\d{3})+", text):
        help = f'write {re.sub("[_,]", "", text)}; {keep} "{text}"'
        document.warn(node, f"`{text}` is text, not a number", help)


def check_plain_data(reader: Reader, top: dict[str, Any]) -> None:
    document = reader.document
    paths: list[tuple[object, ...]] = [("params",)]
    for path, grid in grids_of(top.get("sweep")):
        paths += [(*path, k) for k in grid if k in reader.declared or k not in setting_schemas()]
    for name, variant in top.get("variants", {}).items():
        if isinstance((variant or {}).get("options"), dict):
            paths.append(("variants", name, "options"))
    for path in paths:
        trail = document.trail(path)
        for node in texts_in(trail[-1]) if len(trail) > len(path) else ():
            warn_of_text(document, node)
