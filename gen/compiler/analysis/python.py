"""What a piece of Python defines and uses, found without running it."""

import ast
import builtins
import re
import symtable
import warnings
from collections.abc import Iterator

BUILTINS = frozenset(dir(builtins)) - {"_"} | {"__file__", "__builtins__"}


def parse_module(text: str) -> ast.Module:
    """Raises SyntaxError for all that Python would refuse before running."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            compile(text, "<spec>", "exec", dont_inherit=True)
            return ast.parse(text, feature_version=(3, 10))
        except (RecursionError, MemoryError):
            raise SyntaxError("it is nested too deeply") from None
        except ValueError as error:
            raise SyntaxError(str(error)) from None


def has_statements(text: str) -> bool:
    return any(line.strip() and line.strip()[0] != "#" for line in text.split("\n"))


def offset_of(text: str, line: int, column: int) -> int:
    """From a line counted from 1, and a column in characters counted from 0."""
    return sum(len(before) + 1 for before in text.split("\n")[: line - 1]) + column


def node_offset(text: str, node: ast.expr | ast.stmt | ast.alias) -> int:
    """The ast module counts columns in bytes."""
    line = text.split("\n")[node.lineno - 1].encode()
    return offset_of(text, node.lineno, len(line[: node.col_offset].decode()))


def all_scopes(table: symtable.SymbolTable) -> Iterator[symtable.SymbolTable]:
    yield table
    for child in table.get_children():
        yield from all_scopes(child)


def global_names(text: str) -> tuple[frozenset[str], frozenset[str]]:
    """The module-level names that the text binds, and those that it reads."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        top = symtable.symtable(text, "<spec>", "exec")
    bound, read = set(), set()
    for table in all_scopes(top):
        for symbol in table.get_symbols():
            # is_global() is true for any local of a function that is named `top`.
            is_local = symbol.is_parameter() or symbol.is_assigned() or symbol.is_imported()
            if table is top or symbol.is_declared_global() or (symbol.is_global() and not is_local):
                if is_local:
                    bound.add(symbol.get_name())
                if symbol.is_referenced():
                    read.add(symbol.get_name())
    return frozenset(bound), frozenset(read)


def first_use(tree: ast.AST, name: str) -> ast.Name | None:
    uses = [n for n in ast.walk(tree) if isinstance(n, ast.Name) and n.id == name]
    return min(uses, key=lambda node: (node.lineno, node.col_offset), default=None)


def import_bindings(node: ast.Import | ast.ImportFrom) -> Iterator[tuple[str, str]]:
    """Each name that the statement binds, with the dotted name of what it binds."""
    for alias in node.names:
        if isinstance(node, ast.ImportFrom):
            yield alias.asname or alias.name, f"{node.module}.{alias.name}"
        elif alias.asname:
            yield alias.asname, alias.name
        else:
            yield (package := alias.name.partition(".")[0]), package


def imported_packages(tree: ast.AST) -> tuple[str, ...]:
    found = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            found += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module:
            found.append(node.module)
    return tuple(dict.fromkeys(name.partition(".")[0] for name in found))


def compared_with_text(tree: ast.AST, names: set[str]) -> Iterator[ast.Name]:
    def is_text(node: ast.expr) -> bool:
        if isinstance(node, (ast.Tuple, ast.List, ast.Set)):
            return any(map(is_text, node.elts))
        return isinstance(node, ast.Constant) and isinstance(node.value, str)

    for node in ast.walk(tree):
        if isinstance(node, ast.Lambda):
            names = names - {argument.arg for argument in node.args.args}
        if isinstance(node, ast.Compare):
            sides = [node.left, *node.comparators]
            if any(map(is_text, sides)):
                yield from (s for s in sides if isinstance(s, ast.Name) and s.id in names)


def kernels_defined(text: str) -> list[str]:
    """The functions under `@triton.jit`."""
    return [
        node.name
        for node in ast.walk(ast.parse(text))
        if isinstance(node, ast.FunctionDef)
        and any(re.match(r"triton\.jit($|\()", ast.unparse(d)) for d in node.decorator_list)
    ]
