"""From a document to the model, with every mistake in it found at once."""

import math
from typing import Any

from ...runtime.core.sweep import MAX_CASES
from ..errors import SpecError, nearest
from ..reading.document import Document, KeyPath
from ..reading.validate import LATER_SETTINGS, grids_of, setting_schemas, validate
from .checks import check_device, read_checks, read_setting, read_settings
from .choice import read_choice
from .code import read_code, read_path
from .expressions import PROVIDED, SPEC_FOLDER, Reader, Scope
from .inputs import read_input, read_model
from .model import Expression, Options, Spec, parts_of
from .plain_data import check_plain_data
from .training import any_trains, check_training_keys
from .variants import read_variants


def declare(reader: Reader, path: KeyPath, section: str) -> None:
    name = path[-1]
    if not reader.check_name(path):
        return
    earlier = reader.declared.setdefault(name, section)
    if earlier != section and section != "sweep":
        message = f"`{name}` is already defined under `{earlier}`"
        reader.document.report(path, message, "pick another name", at_key=True)


def declare_names(reader: Reader, data: dict[str, Any]) -> None:
    params, grids = data.get("params", {}), grids_of(data.get("sweep"))
    for name in params:
        declare(reader, ("params", name), "params")
    swept = {name: (*path, name) for path, grid in grids for name in grid}
    settings = [name for name in swept if name in setting_schemas() and name not in params]
    everywhere = [name for name in swept if all(name in grid for _, grid in grids)]
    reader.swept_settings = tuple(name for name in settings if name in everywhere)
    for name, path in swept.items():
        if name in params or name in settings:
            continue
        if name in ("device", "backend"):
            help = f"list them under the top-level `{name}s`"
            reader.document.report(
                path, f"sweeping `{name}` would change nothing", help, at_key=True
            )
        elif name not in everywhere:
            help = "add it to every mapping, or give it a default under `params`"
            reader.document.report(path, f"some cases have no `{name}`", help, at_key=True)
        declare(reader, path, "sweep")
    for section in ("let", "data", "inputs"):
        for name in data.get(section, {}):
            declare(reader, (section, name), section)
    if (
        sum(math.prod(len(values or [0]) for values in grid.values()) for _, grid in grids)
        > MAX_CASES
    ):
        reader.document.report(
            ("sweep",), f"the sweep has more than {MAX_CASES:,} cases", at_key=True
        )


def read_swept_settings(reader: Reader, data: dict[str, Any], scope: Scope) -> dict[str, Options]:
    """The swept values that are more than their spelling."""
    found: dict[str, Options] = {}
    for path, grid in grids_of(data.get("sweep")):
        for name in [k for k in grid if k in setting_schemas() and k not in data.get("params", {})]:
            for index, value in enumerate(grid[name] or []):
                read = read_setting(reader, (*path, name, index), name, value, scope)
                if parts_of(read, Expression) or type(read) is not type(value):
                    found.setdefault(name, {})[str(value)] = read
    return found


def check_unused_names(reader: Reader, data: dict[str, Any], spec: Spec) -> None:
    """An unused name may only repeat the cases, but one beside a known name is a slip."""
    used = {name for e in parts_of(spec, Expression) for name in e.arguments}
    for name in spec.params:
        if name in setting_schemas() and name not in used and not reader.is_partial:
            help = f"as a param it sets nothing; move `{name}` to the top level, or only sweep it"
            if name in LATER_SETTINGS:
                reader.document.warn(
                    reader.document.trail(("params", name))[-1], f"nothing uses `{name}`", help
                )
            else:
                reader.document.report(
                    ("params", name), f"nothing uses `{name}`", help, at_key=True
                )
    for path, grid in grids_of(data.get("sweep")):
        for name in grid:
            is_idle = reader.declared.get(name) == "sweep" and name not in used
            if (
                is_idle
                and len(name) > 3
                and (
                    meant := nearest(
                        name, [*spec.params, *setting_schemas().keys() - LATER_SETTINGS], 0.8
                    )
                )
            ):
                reader.document.report(
                    (*path, name), f"nothing uses `{name}`", f"did you mean `{meant}`?", at_key=True
                )


def analyse(document: Document) -> Spec:
    validated = validate(document)
    data = validated.data
    reader = Reader(document, validated.is_partial, {})
    declare_names(reader, data)

    def declared_in(*sections: str) -> list[str]:
        return [name for name, section in reader.declared.items() if section in sections]

    code = read_code(reader, (), data, provided := frozenset([*PROVIDED, SPEC_FOLDER]))
    reader.in_code = frozenset(name for piece in code for name in piece.defines)
    params = Scope(tuple(declared_in("params", "sweep")), provided | reader.in_code)
    given = {"device", "dtype"} - reader.in_code - reader.declared.keys()
    scope = Scope(params.arguments, params.module, torch_typed=frozenset(given))
    scope = scope.plus(*(name for name in ("device", "dtype") if name not in reader.in_code))
    let, inputs = {}, {}
    for name in declared_in("let"):
        let[name] = reader.expression(("let", name), data["let"][name], scope)
        scope = scope.plus(name)
    where = reader.number(("where",), data.get("where"), scope.plus(*reader.swept_settings))
    items = {k: reader.expression(("data", k), data["data"][k], scope) for k in declared_in("data")}
    scope = scope.plus(*items)
    for name in declared_in("inputs"):
        inputs[name] = read_input(reader, ("inputs", name), data["inputs"][name], scope)
        scope = scope.plus(name)
    reader.check_order(("let",), let)
    reader.check_order(("inputs",), inputs)
    model = read_model(reader, ("model",), data.get("model"), scope)
    scope = scope.plus("model") if model else scope
    variants = data.get("variants", {}).values()
    all_have_models = variants and all("model" in (variant or {}) for variant in variants)
    common = scope.plus("model") if all_have_models else scope
    modules = data.get("train", {}).get("modules", {})
    checks = read_checks(reader, ("checks",), data.get("checks", {}), common.plus(*modules))
    check_training_keys(reader, data, checks, any_trains(data))
    for index, device in enumerate(data.get("devices", [])):
        check_device(reader, ("devices", index), device)
    spec = Spec(
        name=document.source.path.stem,
        description=data.get("description"),
        seed=reader.number(("seed",), data.get("seed"), params, whole=True),
        params=data.get("params", {}),
        sweep=tuple(grid for _, grid in grids_of(data.get("sweep"))),
        swept_expressions=read_swept_settings(reader, data, common),
        where=where,
        devices=tuple(data.get("devices", ())),
        path=read_path(reader, data.get("path", [])),
        code=code,
        let=let,
        data=items,
        inputs=tuple(inputs.values()),
        model=model,
        settings=read_settings(reader, (), data, common),
        variants=read_variants(reader, data, scope, checks),
        checks=checks,
        names=("model", *inputs, *declared_in("params", "sweep", "let", "data"), "device", "dtype"),
        harness=data.get("harness"),
        choose=read_choice(reader, data.get("choose", {}), checks),
    )
    check_unused_names(reader, data, spec)
    if document.problems:
        raise SpecError(document.problems)
    check_plain_data(reader, data)
    return spec
