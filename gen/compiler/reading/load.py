"""Reading YAML with 1.2 scalars, positions and limits."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NoReturn

import yaml

from ..errors import Problem, Source, SpecError
from .document import Document, Node
from .yaml_hints import MAX_LEVELS, QUOTE_HELP, TOO_DEEP, advise, find_fence, has_open_bracket

MAX_BYTES = 2**20
MAX_NODES = 100_000
MAX_CHARACTERS = 4 * MAX_BYTES

SCALARS: list[tuple[re.Pattern[str], Callable[[str], Any]]] = [
    (re.compile(r"|~|null|Null|NULL"), lambda text: None),
    (re.compile(r"true|True|TRUE|false|False|FALSE"), lambda text: text[0] in "tT"),
    (re.compile(r"[-+]?[0-9]{1,999}"), int),
    (re.compile(r"0o[0-7]{1,999}|0x[0-9a-fA-F]{1,999}"), lambda text: int(text, 0)),
    (re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?"), float),
    (re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)"), lambda t: float(t.replace(".", ""))),
]


def read_scalar(text: str) -> Any:
    return next((read(text) for form, read in SCALARS if form.fullmatch(text)), text)


class Composer:
    """Builds nodes from parser events, so that a limit stops it before the work is done."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.events: Iterator[Any] = yaml.parse(source.text, Loader=yaml.CSafeLoader)
        self.anchors: dict[str, Node] = {}
        self.problems: list[Problem] = []
        self.size = self.characters = 0

    def report(self, at: Any, message: str, help: str | None = None) -> None:
        self.problems.append(Problem(self.source, at.line, at.column, message, help))

    def stop(self, at: Any, message: str, help: str | None = None) -> NoReturn:
        self.report(at, message, help)
        raise SpecError(self.problems)

    def count(self, at: Any, node: Node, level: int) -> None:
        self.size += node.size
        self.characters += node.characters
        if level + node.height > MAX_LEVELS:
            self.stop(at, TOO_DEEP)
        if self.size > MAX_NODES:
            self.stop(at, f"the spec has more than {MAX_NODES:,} nodes after aliases")
        if self.characters > MAX_CHARACTERS:
            self.stop(at, "the spec has more than 4 MiB of text after aliases")

    def node(self, event: Any, level: int, keys_are_text: bool = False) -> Node:
        at = event.start_mark
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                help = f"if this is Python, {QUOTE_HELP}"
                self.stop(at, f"no finished anchor is named `{event.anchor}`", help)
            self.count(at, self.anchors[event.anchor], level)
            return self.anchors[event.anchor]
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            self.stop(at, f"YAML tags such as {event.tag} are not supported", QUOTE_HELP)
        if isinstance(event, yaml.ScalarEvent):
            is_text = event.style or event.tag
            value = event.value if is_text else read_scalar(event.value)
            node = Node(at.line, at.column, value, event.style or "", characters=len(event.value))
            node.is_tagged = bool(event.tag)
            self.count(at, node, level)
        else:
            node = Node(at.line, at.column, None, "flow" if event.flow_style else "")
            size, characters = self.size, self.characters
            self.count(at, node, level)
            is_list = isinstance(event, yaml.SequenceStartEvent)
            held = (
                self.sequence(node, level) if is_list else self.mapping(node, level, keys_are_text)
            )
            node.size, node.characters = self.size - size, self.characters - characters
            node.height += max((child.height for child in held), default=0)
            self.notice_split(node, held)
        if event.anchor:
            self.anchors[event.anchor] = node
        return node

    def sequence(self, node: Node, level: int) -> list[Node]:
        items = []
        while not isinstance(event := next(self.events), yaml.SequenceEndEvent):
            items.append(self.node(event, level + 1))
        node.value = items
        return items

    def mapping(self, node: Node, level: int, keys_are_text: bool) -> list[Node]:
        node.value, held = {}, []
        own: set[Any] = set()
        while not isinstance(event := next(self.events), yaml.MappingEndEvent):
            key = self.node(event, level + 1)
            if isinstance(key.value, (list, dict)):
                self.stop(key, "a key must be plain text", f"if this is Python, {QUOTE_HELP}")
            name = getattr(event, "value", key.value) if keys_are_text else key.value
            value = self.node(next(self.events), level + 1, level == 0 and name == "variants")
            held += [key, value]
            if name == "<<" and not key.style:
                self.merge(node, value)
            elif name in own:
                first = node.keys[name].line + 1
                self.report(key, f"duplicate key `{name}`", f"it is already on line {first}")
            else:
                own.add(name)
                node.value[name], node.keys[name] = value, key
        return held

    def merge(self, node: Node, value: Node) -> None:
        for other in value.value if isinstance(value.value, list) else [value]:
            if not isinstance(other.value, dict):
                self.stop(other, "`<<` merges a mapping or a list of mappings")
            for name in other.value:
                node.value.setdefault(name, other.value[name])
                node.keys.setdefault(name, other.keys[name])

    def notice_split(self, node: Node, held: list[Node]) -> None:
        plain = [n for n in held if isinstance(n.value, str) and not n.style]
        for index, child in enumerate(plain if node.style == "flow" else []):
            later = (n.value.count(")") > n.value.count("(") for n in plain[index + 1 :])
            if has_open_bracket(child.value):
                if any(later):
                    node.is_split = True
                    help = f"inside {{...}} or [...] a comma ends the value; {QUOTE_HELP}"
                    self.report(child, f"a comma cuts this short, to `{child.value}`", help)
                return

    def document(self) -> Document:
        start = Node(0, 0, None)
        starts = (e for e in self.events if isinstance(e, yaml.DocumentStartEvent))
        roots = [self.node(next(self.events), 0) for _ in starts]
        # A closing `---` starts a document with nothing in it.
        roots = [root for root in roots if root.value is not None]
        if not roots:
            self.stop(start, "the spec is empty", "it needs at least `call` and `checks`")
        if roots[1:]:
            self.stop(roots[1], "a spec is one YAML document", "give each a file of its own")
        return Document(self.source, roots[0], self.problems)


def read_source(path: Path) -> Source:
    def refuse(message: str, before: str = "", help: str | None = None) -> NoReturn:
        source = Source(path, before)
        lines = source.lines()
        raise SpecError([Problem(source, len(lines) - 1, len(lines[-1]), message, help)])

    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        refuse(f"cannot read the spec: {error.strerror}")
    if len(content) > MAX_BYTES:
        refuse("the spec is larger than 1 MiB")
    try:
        text: str = yaml.reader.Reader(content).buffer
    except yaml.reader.ReaderError as error:
        before = content[: error.position].decode(errors="replace")
        refuse(f"the spec is not readable text: {error.reason}", before, "save it as UTF-8")
    return Source(path, text.removeprefix("\ufeff").removesuffix("\0"))


def load(path: Path) -> Document:
    return parse(read_source(path))


def parse(source: Source) -> Document:
    composer = Composer(source)
    try:
        return composer.document()
    except yaml.MarkedYAMLError as error:
        marks = [mark for mark in (error.problem_mark, error.context_mark) if mark]
        lines = composer.source.lines()
        if (fence := find_fence(lines, marks[0].line)) is not None:
            help = "delete the fence lines, and any text outside them"
            composer.stop(Node(fence, 0, None), "this is a Markdown fence, not YAML", help)
        composer.stop(
            marks[0], *advise(lines, error.problem or "", marks[0].column, *(m.line for m in marks))
        )
