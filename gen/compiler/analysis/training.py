"""Reading `train`."""

import ast
from typing import Any

from ..reading.document import KeyPath
from ..reading.validate import grids_of
from .checks import check_param, check_schemas, options_marked
from .code import in_spec, lines_kept, parse_piece
from .expressions import Reader, Scope
from .model import Expression, Options, Train
from .python import first_use, global_names, node_offset

TRAINING_SETTINGS = ("amp", "loss_scale")


def any_trains(data: dict[str, Any]) -> bool:
    """Then all must, as a step and a forward cannot be compared."""
    return any("train" in (held or {}) for held in (data, *data.get("variants", {}).values()))


def read_statements(reader: Reader, path: KeyPath, text: str, scope: Scope) -> Expression:
    for piece in parse_piece(reader, text, in_spec(reader, path)):
        bound, read = global_names(piece.text)
        # `x /= 2` reads x, though the symbol table counts only the assignment.
        read |= {
            node.id
            for node in ast.walk(piece.tree)
            if isinstance(node, ast.Name) and node.id in bound
        }
        for name in sorted(read - bound):
            if (
                (use := first_use(piece.tree, name))
                and not scope.knows(name)
                and not reader.is_partial
            ):
                piece.report(
                    node_offset(piece.text, use),
                    f"unknown name `{name}`",
                    reader.help_for_name(name, scope),
                )
        others = frozenset(read - bound - set(scope.arguments))
        arguments = tuple(name for name in scope.arguments if name in read)
        body = piece.text.strip("\n") + ("" if piece.tree.body else "\npass")
        lines = lines_kept(reader.lines_of(path, text), list(piece.text.split("\n")))
        return Expression(body, arguments, others, bool(others & scope.own), lines)
    return Expression("pass")


def read_train(
    reader: Reader, variant: KeyPath, own: dict[str, Any], top: dict[str, Any], scope: Scope
) -> Train:
    """A variant's keys replace the top-level ones; naming an optimizer leaves a style."""
    given: dict[str, Any] = top | ({"style": None} if "optimizer" in own else {}) | own

    def path(key: str) -> KeyPath:
        return (*variant, "train", key) if key in own else ("train", key)

    def expression(key: str, seen: Scope) -> Expression | None:
        return reader.expression(path(key), given[key], seen) if given.get(key) else None

    modules = {}
    for name, text in given.get("modules", {}).items():
        if reader.check_name((*path("modules"), name)):
            if name in scope.arguments and name not in modules:
                reader.document.report(
                    (*path("modules"), name),
                    f"`{name}` is already defined",
                    "pick another name",
                    at_key=True,
                )
            modules[name] = reader.expression((*path("modules"), name), text, scope)
            scope = scope.plus(name)
    reader.check_order(path("modules"), modules)
    style = given.get("style")
    where = (*variant, "train") if own else ("train",)
    for key in ("loss", "update" if style else "optimizer"):
        if given.get(key) is None and not reader.is_partial:
            help = "with `optimizer: []`, backward does the update" if key == "optimizer" else None
            reader.document.report(where, f"`train` needs `{key}`", help, at_key=True)
    stated = own if "style" in own else given if style and "style" in top else own or given
    for key in ("optimizer", "before_step", "scheduler", "accumulate") if style else ("update",):
        if (stated if key in ("optimizer", "update") else given).get(key) is not None:
            message = f"a functional style has no `{key}`" if style else "`update` needs a `style`"
            reader.document.report(
                path(key),
                message,
                f"remove it, or leave `{key}:` empty in the variant",
                at_key=True,
            )

    def expressions(key: str, seen: Scope) -> tuple[Expression, ...]:
        made = None if style else given.get(key)
        texts = (
            {(*path(key), k): text for k, text in enumerate(made)}
            if isinstance(made, list)
            else {path(key): made}
        )
        return tuple(reader.expression(at, text, seen) for at, text in texts.items() if text)

    pieces = {}
    for axis, count in (given.get("accumulate") or {}).items():
        check_param(reader, at := (*path("accumulate"), axis), axis)
        pieces[axis] = reader.number(at, count, scope, whole=True)
    return Train(
        loss=expression("loss", scope.plus("output")),
        optimizers=expressions("optimizer", scope),
        schedulers=expressions("scheduler", scope.plus("optimizer")),
        accumulate=pieces,
        modules=modules,
        before_step=(
            read_statements(reader, path("before_step"), given["before_step"], scope)
            if given.get("before_step")
            else None
        ),
        style=style,
        update=(
            expression("update", scope.without("model").plus("weight", "grad")) if style else None
        ),
        fresh_inputs=reader.number(path("fresh_inputs"), given.get("fresh_inputs", False), scope),
    )


def check_training_keys(
    reader: Reader, data: dict[str, Any], checks: dict[str, Options], trains: bool
) -> None:
    """Refuse what only training uses where there is none, and the reverse."""
    if reader.is_partial:
        return
    if trains:
        for kind in checks:
            if help := check_schemas()[kind].get("x-not-in-training"):
                reader.document.report(
                    ("checks", kind), f"`{kind}` cannot go with `train`", help, at_key=True
                )
        return
    holders = [((), data), *grids_of(data.get("sweep"))]
    holders += [(("variants", name), held or {}) for name, held in data.get("variants", {}).items()]
    paths = [
        (*at, name)
        for at, held in holders
        for name in TRAINING_SETTINGS
        if name in held and not (at[:1] == ("sweep",) and name in data.get("params", {}))
    ]
    paths += [("checks", kind) for kind in checks if "x-needs-training" in check_schemas()[kind]]
    paths += [("checks", kind, key) for kind, key, _ in options_marked(checks, "x-needs-training")]
    for path in paths:
        reader.document.report(path, f"`{path[-1]}` needs `train`", at_key=True)
    for kind, options in checks.items():
        if "step" in options.get("phases", ()):
            reader.document.report(
                ("checks", kind, "phases", options["phases"].index("step")),
                "the phase `step` needs `train`",
            )
