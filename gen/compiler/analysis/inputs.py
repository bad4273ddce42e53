"""Reading inputs and models."""

import re
from typing import Any

from ..errors import did_you_mean, nearest
from ..reading.document import KeyPath
from .expressions import Reader, Scope
from .model import Expression, Input, Layers, Repeat

FILLS = ("normal", "uniform", "zeros", "ones", "arange")


def read_shape(reader: Reader, path: KeyPath, shape: Any, scope: Scope) -> Any:
    if not isinstance(shape, list):
        return reader.expression(path, shape, scope)
    return tuple(reader.number((*path, i), size, scope, whole=True) for i, size in enumerate(shape))


def read_fill(reader: Reader, path: KeyPath, fill: Any, scope: Scope) -> Any:
    if fill in FILLS:
        return fill
    if isinstance(fill, str) and fill.isidentifier() and not scope.knows(fill):
        if nearest(fill, FILLS) or not nearest(fill, scope.arguments):
            reader.document.report(path, f"`fill` cannot be `{fill}`", did_you_mean(fill, FILLS))
            return "zeros"
    return reader.expression(path, fill, scope)


def check_input(reader: Reader, path: KeyPath, given: dict[str, Any], made: Input) -> None:
    def refuse(key: str, message: str, help: str | None = None) -> None:
        reader.document.report((*path, key), message, help, at_key=True)

    is_integer = "int" in (made.dtype or "")
    is_discrete = is_integer or made.dtype == "bool"
    spelled = reader.document.trail(path)[-1].value
    if not given.keys() & {"shape", "value"} and given.keys() == spelled.keys():
        reader.document.report(path, f"`{made.name}` needs `shape` or `value`", at_key=True)
    for key in ("shape", "fill", "range") if "value" in given else ():
        if key in given:
            refuse(key, f"`{key}` cannot go with `value`", "keep one of them")
    if "range" in given and given.get("fill", "uniform") != "uniform":
        refuse("fill", "`fill` cannot go with `range`, which is uniform", "keep one of them")
    if "shape" in given and made.fill in ("normal", "uniform") and "range" not in spelled:
        if is_integer or (is_discrete and "fill" in given):
            refuse(
                "dtype", f"{made.dtype} cannot hold {made.fill} values", "add `range: [low, high]`"
            )
    bounds = [bound for bound in made.range or () if isinstance(bound, (int, float))]
    if len(bounds) == 2 and bounds[0] >= bounds[1]:
        refuse("range", "`range` is empty", "low must be below high, which is excluded")
    if is_discrete and any(
        bound != int(bound)
        for bound in given.get("range", [])
        if isinstance(bound, float) and abs(bound) < 1e300
    ):
        refuse("range", f"`range` of {made.dtype} takes whole numbers")
    if is_discrete and isinstance(given.get("fill"), float) and not given["fill"].is_integer():
        refuse("fill", f"{made.dtype} cannot hold {given['fill']}")
    if is_discrete and made.requires_grad is True:
        refuse("requires_grad", f"{made.dtype} cannot take a gradient")
    if made.memory_format == "channels_last" and isinstance(made.shape, tuple):
        if len(made.shape) not in (4, 5):
            refuse("memory_format", "channels_last needs 4 or 5 dimensions")


def read_input(reader: Reader, path: KeyPath, given: Any, scope: Scope) -> Input:
    name = path[-1]
    if isinstance(given, list):
        return Input(
            name, shape=read_shape(reader, path, given, scope), lines=reader.lines_of(path)
        )
    if not isinstance(given, dict):
        return Input(name, value=reader.expression(path, given, scope))
    whole = "int" in given.get("dtype", "") or given.get("dtype") == "bool"
    bounds = enumerate(given.get("range", []))
    made = Input(
        name,
        value=(
            reader.expression((*path, "value"), given["value"], scope) if "value" in given else None
        ),
        shape=(
            read_shape(reader, (*path, "shape"), given["shape"], scope)
            if "shape" in given
            else None
        ),
        dtype=given.get("dtype"),
        fill=read_fill(reader, (*path, "fill"), given.get("fill", "normal"), scope),
        range=tuple(reader.number((*path, "range", i), b, scope, whole) for i, b in bounds) or None,
        memory_format=given.get("memory_format"),
        lines=reader.lines_of(path),
        requires_grad=reader.number((*path, "requires_grad"), given.get("requires_grad"), scope),
    )
    check_input(reader, path, given, made)
    return made


def has_assignment(text: Any) -> bool:
    return bool(re.search(r"\w\s*:=", str(text)))


def read_layers(reader: Reader, path: KeyPath, given: list[Any], scope: Scope) -> Layers:
    layers: list[Expression | Repeat] = []
    for index, layer in enumerate(given):
        here = (*path, index)
        if isinstance(layer, dict):
            count = reader.number((*here, "repeat"), layer.get("repeat", 1), scope, whole=True)
            layers.append(
                Repeat(
                    count, read_layers(reader, (*here, "layers"), layer.get("layers", []), scope)
                )
            )
        else:
            layers.append(reader.expression(here, layer, scope))
            if "layers" in path[-1:] and has_assignment(layer):
                reader.document.report(here, "a repeated layer cannot use `:=`")
    return tuple(layers)


def read_model(
    reader: Reader, path: KeyPath, given: Any, scope: Scope
) -> Expression | Layers | None:
    if isinstance(given, list):
        return read_layers(reader, path, given, scope)
    return None if given is None else reader.expression(path, given, scope)
