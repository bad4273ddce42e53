"""What `stress` may vary, which only the spec's text can tell."""

import collections
from collections.abc import Iterable

from ..analysis.model import Expression, Input, Spec, parts_of


def params_behind(spec: Spec, value: object) -> set[str]:
    """Those that its expressions take, directly or through `let` and inputs."""
    made = {**spec.let, **spec.data, **{given.name: given for given in spec.inputs}}
    found, waiting = set[str](), [name for e in parts_of(value, Expression) for name in e.arguments]
    while waiting:
        if (name := waiting.pop()) not in found:
            found.add(name)
            waiting += [k for e in parts_of(made.get(name), Expression) for k in e.arguments]
    return found & {*spec.params, *(name for grid in spec.sweep for name in grid)}


def in_order(spec: Spec, names: Iterable[str]) -> list[str]:
    return [name for name in spec.names if name in set(names)]


def size_degrees(spec: Spec) -> dict[str, int]:
    """In how many dimensions of one input each param stands, at most."""
    degrees = collections.Counter[str]()
    for given in spec.inputs:
        sizes = parts_of(given.shape, Expression)
        own = collections.Counter(name for size in sizes for name in params_behind(spec, size))
        if isinstance(given.shape, Expression):  # It may use a name in several.
            own += own
        degrees |= own
    return {name: degrees[name] for name in in_order(spec, degrees)}


def built_from(spec: Spec) -> list[str]:
    held: list[object] = [spec.model, spec.data, spec.settings, spec.swept_expressions]
    for variant in spec.variants:
        held += [variant.model, variant.weights, variant.settings, variant.options]
        held += [variant.train.modules] if variant.train else []
    return in_order(spec, params_behind(spec, held))


def range_of(given: Input) -> list[object] | None:
    """Empty for normal values, and None if they are not drawn."""
    if given.value or not (given.range or given.fill in ("normal", "uniform")):
        return None
    if given.range or given.dtype == "bool":
        return list(given.range or (0, 2))
    return [0, 1] if given.fill == "uniform" else []


def followers(spec: Spec) -> tuple[Input, ...]:
    """The inputs that are computed from others, and must be again when those change."""
    names = {given.name for given in spec.inputs}
    return tuple(i for i in spec.inputs if i.value and names & set(i.value.arguments))


def space_fields(spec: Spec) -> dict[str, object]:
    ranges = {given.name: range_of(given) for given in spec.inputs}
    return {
        "drawn": {name: found for name, found in ranges.items() if found is not None},
        "filled": [i.name for i in spec.inputs if not i.value and ranges[i.name] is None],
        "packed": [given.name for given in spec.inputs if given.memory_format],
        "sizes": size_degrees(spec),
        "built_from": built_from(spec),
    }
