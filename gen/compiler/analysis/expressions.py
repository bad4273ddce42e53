"""Reading the Python leaves of a spec, each in the scope that it will have."""

import ast
import keyword
import math
import re
import unicodedata
from dataclasses import dataclass, replace
from typing import Any

from ..errors import nearest
from ..reading.document import Document, KeyPath
from ..reading.schemas import Schema
from ..reading.validate import resolved
from ..reading.yaml_hints import QUOTE_HELP
from .model import Expression, Lines, parts_of
from .python import (
    BUILTINS,
    compared_with_text,
    first_use,
    global_names,
    node_offset,
    offset_of,
    parse_module,
)

PROVIDED = {
    "math": "import math",
    "torch": "import torch",
    "F": "import torch.nn.functional as F",
    "nn": "from torch import nn",
}
SPEC_FOLDER = "spec_folder"
MOST_SOUGHT_LINES = 100  # Outside a `|` block, each must be sought from the start.
MISSING = Expression("None")
TEXT_COMPARISON_HELP = {
    "device": 'compare its type: device.type == "cuda"',
    "dtype": "compare it with a dtype: dtype == torch.float16",
}


@dataclass(frozen=True)
class Scope:
    arguments: tuple[str, ...] = ()
    module: frozenset[str] = frozenset(PROVIDED)
    own: frozenset[str] = frozenset()  # From a variant's imports and code.
    torch_typed: frozenset[str] = frozenset()  # `device` and `dtype`, unless redefined.

    def plus(self, *names: str) -> "Scope":
        return replace(self, arguments=tuple(dict.fromkeys((*self.arguments, *names))))

    def without(self, name: str) -> "Scope":
        return replace(self, arguments=tuple(k for k in self.arguments if k != name))

    def knows(self, name: str) -> bool:
        return name in self.arguments or name in self.module or name in self.own or name in BUILTINS


@dataclass
class Reader:
    document: Document
    is_partial: bool  # Whether an earlier error may have hidden some names.
    declared: dict[str, str]  # Every name in the spec, and the key that holds it.
    swept_settings: tuple[str, ...] = ()
    in_code: frozenset[str] = frozenset()

    def check_name(self, path: KeyPath) -> bool:
        name, help = path[-1], None
        if not isinstance(name, str) or not name.isidentifier() or keyword.iskeyword(name):
            plain = re.sub(r"\W+|^(?=\d)", "_", str(name))
            plain = f"{plain}_" if plain == name else plain
            help = f"use a Python identifier, such as `{plain}`"
        elif (normal := unicodedata.normalize("NFKC", name)) != name:
            help = f"Python reads it as `{normal}`; spell it that way"
        elif name in ("torch", "model") or name.startswith("__"):
            help = f"expressions need it; use another, such as `{name.strip('_')}_name`"
        if help:
            self.document.report(path, f"`{name}` cannot be a name", help, at_key=True)
        return not help

    def check_order(self, path: KeyPath, values: dict[str, Any]) -> None:
        """Names that are assigned in one function hide a global in all of it."""
        used = {name for e in parts_of(values, Expression) for name in e.globals}
        for name in values.keys() & used:
            if name in BUILTINS or name in PROVIDED or name in self.in_code:
                message = f"`{name}` would hide the `{name}` that is used here or above"
                self.document.report((*path, name), message, "pick another name", at_key=True)

    def lines_of(self, path: KeyPath, text: str = "", added: int = 0) -> Lines:
        """`added` lines have been put before the text."""
        node, starts = self.document.trail(path)[-1], [
            0,
            *(m.end() for m in re.finditer("\n", text)),
        ]
        if node.style == "|":
            numbers = [node.line + 2 + index for index in range(len(starts))]
        elif isinstance(node.value, str) and len(starts) < MOST_SOUGHT_LINES:
            numbers = [self.document.position_in(node, start)[0] + 1 for start in starts]
        else:
            numbers = [node.line + 1]
        return Lines(self.document.source.path.name, tuple(numbers[:1] * added + numbers))

    def help_for_name(self, name: str, scope: Scope) -> str:
        if name in self.declared:
            return f"`{name}` is defined under `{self.declared[name]}`, which this cannot see yet"
        if name == "model":
            return "there is no model here; define one under the top-level `model`"
        if name in ("true", "false", "null", "yes", "no", "on", "off"):
            return "write true or false; inside an expression, True, False or None"
        known = {k.lower(): k for k in (*sorted(scope.module | scope.own), *scope.arguments)}
        if match := nearest(name, known):
            return f"did you mean `{known[match]}`?"
        return "define it under params, let, inputs, imports or code"

    def report_syntax(
        self, path: KeyPath, text: str, error: SyntaxError, skipped_lines: int
    ) -> None:
        offset = offset_of(
            text, max(1, (error.lineno or 1) - skipped_lines), (error.offset or 1) - 1
        )
        nodes, help = self.document.trail(path), None
        if len(nodes) > 1 and nodes[-2].style == "flow" and not nodes[-1].style:
            help = f"YAML splits up what stands in brackets; {QUOTE_HELP}"
        elif re.search(r"^\s*(return |\w+ = )", text, re.M):
            help = "this takes one expression; put statements in a function under `code`"
        self.document.report(path, f"invalid Python: {error.msg}", help, offset=offset)

    def parse(self, path: KeyPath, text: str) -> ast.expr | None:
        try:
            # In brackets it may span lines, and both kinds prove that it closes neither.
            (statement,) = parse_module(f"(\n{text}\n)").body
            (listed,) = parse_module(f"[\n{text}\n]").body
            assert isinstance(statement, ast.Expr) and isinstance(listed, ast.Expr)
            if not (isinstance(listed.value, ast.List) and listed.value.elts):
                raise SyntaxError("this is not one whole expression")
        except (SyntaxError, ValueError) as error:
            self.report_syntax(path, text, *clearest_error(text, error))
            return None
        return statement.value

    def expression(self, path: KeyPath, value: Any, scope: Scope) -> Expression:
        if not isinstance(value, str):
            is_odd = isinstance(value, float) and not math.isfinite(value)
            return Expression(
                f"torch.{value}".replace("torch.-", "-torch.") if is_odd else repr(value)
            )
        text = value.rstrip().replace("\r\n", "\n").replace("\r", "\n")
        if (tree := self.parse(path, text)) is None:
            return MISSING
        source = f"(\n{text}\n)"
        bound, read = global_names(source)

        def report(node: ast.expr | None, message: str, help: str) -> None:
            offset = node_offset(source, node) - 2 if node else 0
            self.document.report(path, message, help, offset=max(offset, 0))

        for name in sorted(read - bound):
            if not scope.knows(name) and not self.is_partial:
                report(
                    first_use(tree, name), f"unknown name `{name}`", self.help_for_name(name, scope)
                )
        for name in sorted(bound & {*self.declared, *scope.arguments, *PROVIDED}):
            report(first_use(tree, name), f"`:=` would replace `{name}`", "pick another name")
        for node in compared_with_text(tree, set(scope.torch_typed)):
            message = f"`{node.id}` is a torch.{node.id}, which never equals text"
            report(node, message, TEXT_COMPARISON_HELP[node.id])
        is_loose = isinstance(tree, (ast.Tuple, ast.NamedExpr)) and tree.lineno == 1
        lines = self.lines_of(path, text, added="#" in text)
        if "#" in text:
            text = source
        elif is_loose or isinstance(tree, ast.NamedExpr) or "\n" in text:
            text = f"({text})"
        others = frozenset(read - bound - set(scope.arguments))
        arguments = tuple(name for name in scope.arguments if name in read)
        return Expression(text.strip(), arguments, others, bool(others & scope.own), lines)

    def number(self, path: KeyPath, value: Any, scope: Scope, whole: bool = False) -> Any:
        """A number or boolean, for which text is an expression."""
        if isinstance(value, str):
            return self.expression(path, value, scope)
        if isinstance(value, float) and not math.isfinite(value):
            self.document.report(path, "this must be a finite number")
            return 0
        return int(value) if whole and isinstance(value, float) else value

    def option(self, path: KeyPath, value: Any, schema: Schema, scope: Scope) -> Any:
        """Any value, read as its branch of the schema says."""
        schema = resolved(schema)
        if isinstance(value, list) and "items" in schema:
            return [
                self.option((*path, i), item, schema["items"], scope)
                for i, item in enumerate(value)
            ]
        if isinstance(value, dict) and "x-formulas" in schema:
            seen = scope.plus("output", "expected")
            return {
                k: text and self.expression((*path, k), text, seen) for k, text in value.items()
            }
        if isinstance(value, dict) and "x-fields" in schema:
            own = schema["properties"]
            return {k: self.option((*path, k), v, own[k], scope) for k, v in value.items()}
        scope = scope.plus(*schema.get("x-sees", ()))
        if "x-expression" in schema and value not in schema.get("x-words", ()):
            return self.number(path, value, scope, whole="integer" in schema["type"])
        return value


def clearest_error(text: str, error: Exception) -> tuple[SyntaxError, int]:
    """Without added brackets Python words it better. Also gives the lines that were added."""
    if "\n" not in text:
        try:
            parse_module(text)
        except SyntaxError as bare:
            return bare, 0
        return SyntaxError("this must be an expression, not a statement"), 0
    return (error if isinstance(error, SyntaxError) else SyntaxError("unbalanced brackets")), 1
