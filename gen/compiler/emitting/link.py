"""Joining fragments into flat text that keeps out of the way of a user's names."""

import ast
import functools
import sys
from collections.abc import Iterable, Sequence
from dataclasses import replace

from ..analysis.python import BUILTINS, global_names
from .formatting import formatted, laid_out
from .fragments import Fragment, closure, fragment_texts, homes
from .rename import rename_globals

SECTION = "# ---- "
SHARED_FILE = "_harness.py"
HANDS_OFF = "# fmt: off"  # Or a user's formatter would make the file stale.
Renames = dict[str, str]


def fragments_for(symbols: Iterable[str]) -> list[Fragment]:
    """The first tells from its own line where the harness begins."""
    return closure(["core.errors", *(homes()[symbol] for symbol in symbols)])


def names_in(fragments: Iterable[Fragment]) -> set[str]:
    return {name for fragment in fragments for name in fragment.defines | fragment.uses}


def import_lines(
    fragments: Sequence[Fragment], present: set[tuple[str, str]], renames: Renames
) -> str:
    """One sorted block, without the imports that the scenario has already made."""
    is_from = {target for fragment in fragments for target in fragment.from_imports}
    plain: set[str] = set()
    members: dict[str, set[str]] = {}
    for name, target in {pair for f in fragments for pair in f.imports} - present:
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
    lines = sorted(plain)
    lines += [f"from {m} import {', '.join(sorted(members[m]))}" for m in sorted(members)]
    lines.sort(key=lambda line: line.split()[1].split(".")[0] not in sys.stdlib_module_names)
    return formatted("\n".join(lines))


def sections(fragments: Sequence[Fragment], renames: Renames) -> str:
    def moved(fragment: Fragment) -> str:
        """Fragments are already formatted, and black is most of a build's time."""
        if names_in([fragment]).isdisjoint(renames):
            return fragment.body + "\n"
        return formatted(rename_globals(fragment.body, renames))

    return "\n\n".join(f"{SECTION}{f.title}\n{moved(f)}" for f in fragments)


@functools.cache
def shared_harness() -> str:
    """All that any script could need, so that it does not depend on which were built."""
    fragments = closure(["core.errors", *fragment_texts()])
    head = formatted(laid_out("harness.py.j2"))
    imports = import_lines(fragments, {("os", "os"), ("sys", "sys")}, {})
    return f"{head}\n{HANDS_OFF}\n{imports}\n{sections(fragments, {})}"


class Unannotated(ast.NodeTransformer):
    fields: Sequence[ast.stmt] = ()  # A dataclass needs its annotations.

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.returns = None
        return self.generic_visit(node)

    def visit_arg(self, node: ast.arg) -> ast.AST:
        return ast.arg(node.arg)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        if node in self.fields or node.value is None:
            return node
        return ast.Assign([node.target], node.value, lineno=node.lineno)

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        self.fields = node.body
        return self.generic_visit(node)


def excerpt(symbols: Sequence[str]) -> list[Fragment]:
    """Only the definitions that these need, without annotations, for a repro."""
    needed, kept = set(symbols), list[Fragment]()
    for fragment in reversed(fragments_for(symbols)):
        statements = map(ast.unparse, Unannotated().visit(ast.parse(fragment.body)).body)
        names = {text: global_names(text) for text in statements}
        taken: set[str] = set()
        while more := {t for t in names.keys() - taken if names[t][0] & needed}:
            taken |= more
            needed = needed.union(*(names[text][1] for text in more))
        if body := "\n".join(text for text in names if text in taken):
            defines, uses = global_names(body)
            imports = tuple(pair for pair in fragment.imports if pair[0] in uses)
            kept.append(replace(fragment, body=body, imports=imports, defines=defines, uses=uses))
    return kept[::-1]
