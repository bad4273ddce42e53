"""Which line of the spec each line of a scenario came from.

black has moved the text about, so the pieces are found again by their syntax trees.
"""

import ast
import collections
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from ..analysis.model import Code, Expression, Input, Lines, parts_of
from .plan import Function, Loader, Plan


def quiet_parse(text: str) -> ast.Module:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return ast.parse(text)


def outline(tree: ast.AST) -> tuple[object, ...]:
    """Equal before and after formatting, which may tidy a docstring."""
    return tuple(
        (type(n), getattr(n, "id", None), getattr(n, "attr", None), getattr(n, "name", None))
        for n in ast.walk(tree)
    )


def nodes_of(expression: Expression, are_statements: bool) -> list[ast.AST]:
    body = quiet_parse(expression.text).body
    return [
        node.value if isinstance(node, ast.Expr) and not are_statements else node for node in body
    ]


@dataclass
class LineMap:
    found: dict[int, tuple[str, int]] = field(default_factory=dict)  # By the script's line.

    def place(self, node: ast.AST, lines: Lines, number: int = 1) -> None:
        """All of the node stands for that line of the text, until an inner node tells better."""
        if isinstance(node, (ast.expr, ast.stmt)) and lines.numbers:
            first, last = node.lineno, node.end_lineno or node.lineno
            source = lines.file, lines.numbers[min(number, len(lines.numbers)) - 1]
            self.found |= dict.fromkeys(range(first, last + 1), source)

    def align(self, pieces: Iterable[tuple[ast.AST, Lines]], nodes: Iterable[ast.AST]) -> None:
        """Each piece with the first of the nodes that is like it, and not yet taken."""
        free = collections.defaultdict(list)
        for node in sorted(nodes, key=lambda node: getattr(node, "lineno", 0)):
            free[type(node)].append(node)
        outlines: dict[ast.AST, object] = {}
        for piece, lines in pieces:
            wanted, others = outline(piece), free[type(piece)]
            for node in others:
                if (outlines.get(node) or outlines.setdefault(node, outline(node))) == wanted:
                    others.remove(node)
                    for old, new in zip(ast.walk(piece), ast.walk(node), strict=True):
                        self.place(new, lines, getattr(old, "lineno", 1))
                    break

    def add_code(self, pieces: Iterable[Code], statements: list[ast.stmt]) -> None:
        own = [(node, code.lines) for code in pieces for node in quiet_parse(code.text).body]
        self.align(own, statements)

    def add_expressions(
        self, held: object, nodes: Iterable[ast.AST], are_statements: bool = False
    ) -> None:
        expressions = parts_of(held, Expression)
        self.align([(n, e.lines) for e in expressions for n in nodes_of(e, are_statements)], nodes)

    def add_function(self, function: Function, node: ast.FunctionDef, plan: Plan) -> None:
        drawn = {given.name: given.lines for given in parts_of(function.body, Input)}
        for statement in node.body:
            if (
                isinstance(statement, ast.Assign)
                and (name := ast.unparse(statement.targets[0])) in drawn
            ):
                self.place(statement, drawn[name])
        if function.macro == "call_model":  # The spec has no call, only a model.
            for model in parts_of(plan.spec.model, Expression)[:1]:
                self.place(node.body[0], model.lines)
        self.add_expressions(function.body, ast.walk(node), function.macro == "statements")

    def add_definitions(
        self, definitions: Iterable[Function | Loader], body: list[ast.stmt], plan: Plan
    ) -> None:
        nodes = {node.name: node for node in body if isinstance(node, ast.FunctionDef)}
        for definition in definitions:
            node = nodes[definition.name]
            if isinstance(definition, Function):
                self.add_function(definition, node, plan)
            else:
                self.add_code(definition.code, node.body)
                self.add_definitions(definition.functions, node.body, plan)
                self.add_expressions(definition.table, lambdas_in(node.body[-1]))

    def spelled(self) -> dict[str, str]:
        """By file. `21:6` holds from that line of the script on, one for one, and `25:0` ends it."""
        words: dict[str, list[str]] = collections.defaultdict(list)
        for line, (file, number) in sorted(self.found.items()):
            if self.found.get(line - 1) != (file, number - 1):
                words[file].append(f"{line}:{number}")
            if self.found.get(line + 1, [""])[0] != file:
                words[file].append(f"{line + 1}:0")
        return {file: " ".join(own) for file, own in words.items()}


def lambdas_in(node: ast.AST) -> Iterator[ast.AST]:
    return (inner.body for inner in ast.walk(node) if isinstance(inner, ast.Lambda))


def line_map_of(plan: Plan, scenario: str) -> dict[str, str]:
    found, body = LineMap(), quiet_parse(scenario).body
    guarded = [inner for node in body if isinstance(node, ast.Try) for inner in node.body]
    found.add_code(plan.spec.code, guarded)
    found.add_definitions(plan.definitions, body, plan)
    found.add_expressions(plan.scenario, lambdas_in(body[-1]))
    return found.spelled()
