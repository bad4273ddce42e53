"""Moving the harness out of the way of a user's names."""

import ast
import re
from collections.abc import Iterator

FUNCTIONS = (ast.FunctionDef, ast.Lambda)
COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


def bound_in(nodes: list[ast.AST]) -> set[str]:
    """The names that these nodes bind in their own scope."""
    names = set()
    for node in nodes:
        if isinstance(node, (ast.FunctionDef, ast.ClassDef)):
            names.add(node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
        elif not isinstance(node, (ast.Lambda, *COMPREHENSIONS)):
            names |= bound_in(list(ast.iter_child_nodes(node)))
        if isinstance(node, ast.ExceptHandler) and node.name:
            names.add(node.name)
    return names


def global_uses(
    node: ast.AST, local: set[str], members: frozenset[str] = frozenset()
) -> Iterator[ast.Name]:
    """`members` are a class's own names, which its methods do not see."""
    if isinstance(node, ast.Name) and node.id not in local:
        if not (node.id in members and isinstance(node.ctx, ast.Store)):
            yield node
    inside: list[ast.AST] = []
    inner, inner_members = local, frozenset[str]()
    if isinstance(node, FUNCTIONS):
        inside = list(node.body) if isinstance(node.body, list) else [node.body]
        inner = (
            local
            | bound_in(inside)
            | {a.arg for a in ast.walk(node.args) if isinstance(a, ast.arg)}
        )
    elif isinstance(node, COMPREHENSIONS):
        inside = list(ast.iter_child_nodes(node))
        inner = local | bound_in([loop.target for loop in node.generators])
    elif isinstance(node, ast.ClassDef):
        inside, inner_members = list(node.body), frozenset(bound_in(list(node.body)))
    for child in ast.iter_child_nodes(node):
        yield from (
            global_uses(child, inner, inner_members)
            if child in inside
            else global_uses(child, local, members)
        )


def rename_globals(code: str, renames: dict[str, str]) -> str:
    tree, lines = ast.parse(code), code.split("\n")
    edits = [
        (n.lineno - 1, n.col_offset, n.id) for n in global_uses(tree, set()) if n.id in renames
    ]
    for node in tree.body:
        if isinstance(node, (ast.FunctionDef, ast.ClassDef)) and node.name in renames:
            edits.append(
                (node.lineno - 1, len(re.split(r"(?<= )", lines[node.lineno - 1])[0]), node.name)
            )
    for line, column, name in sorted(edits, reverse=True):
        column = len(lines[line].encode()[:column].decode())  # The ast module counts bytes.
        lines[line] = lines[line][:column] + renames[name] + lines[line][column + len(name) :]
    return "\n".join(lines)
