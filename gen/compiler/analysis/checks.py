"""Reading settings and checks, whose branches of the schema say what they hold."""

import ast
import re
from dataclasses import replace
from typing import Any

from ..errors import did_you_mean, nearest
from ..reading.document import KeyPath
from ..reading.schemas import Schema, spec_schema, stored_schema
from ..reading.validate import setting_schemas
from .expressions import MISSING, Reader, Scope
from .model import Expression, Options

DEVICE_TYPES = ("cpu", "cuda", "mps", "xpu", "npu", "hpu", "xla", "mtia", "mlu", "musa")
ALWAYS_TRUE = (ast.Tuple, ast.List, ast.GeneratorExp, ast.Lambda, ast.JoinedStr, ast.Dict, ast.Set)
NOTED = "noted"


def check_schemas() -> dict[str, Schema]:
    schemas: dict[str, Schema] = spec_schema()["properties"]["checks"]["properties"]
    return schemas


def check_device(reader: Reader, path: KeyPath, device: str, at_key: bool = False) -> None:
    """Any package may register a device type, so only a likely slip is refused."""
    kind = str(device).partition(":")[0]
    is_slip = kind == "gpu" or any(
        sorted(kind) == sorted(known) or (len(kind) > 3 and nearest(kind, [known]))
        for known in DEVICE_TYPES[:2]
    )
    if kind not in DEVICE_TYPES and is_slip:
        help = did_you_mean("cuda" if kind == "gpu" else kind, DEVICE_TYPES[:2])
        reader.document.report(path, f"unknown device `{kind}`", help, at_key=at_key)


def read_setting(reader: Reader, path: KeyPath, name: str, value: Any, scope: Scope) -> Any:
    # Contexts alone are entered late enough to see a model.
    known = scope if name == "context" else scope.without("model")
    return reader.option(path, value, setting_schemas()[name], known)


def read_settings(reader: Reader, path: KeyPath, data: dict[str, Any], scope: Scope) -> Options:
    names = [name for name in data if name in setting_schemas()]
    return {name: read_setting(reader, (*path, name), name, data[name], scope) for name in names}


def noting(test: Expression, tree: ast.expr) -> Expression:
    """What it compares passes through `noted`, for a failure to show. Names show by themselves."""
    comparisons = [node for node in ast.walk(tree) if isinstance(node, ast.Compare)]
    sides = [side for node in comparisons for side in (node.left, *node.comparators)]
    if all(isinstance(side, (ast.Name, ast.Constant)) for side in sides):
        return test
    for node in comparisons:
        node.left = ast.Call(ast.Name(NOTED), [node.left], [])
        node.comparators = [ast.Call(ast.Name(NOTED), [side], []) for side in node.comparators]
    return replace(test, text=f"({ast.unparse(tree)})", arguments=(*test.arguments, NOTED))


def is_always_true(tree: ast.expr) -> bool:
    if isinstance(tree, ast.BoolOp):
        return (any if isinstance(tree.op, ast.Or) else all)(map(is_always_true, tree.values))
    return isinstance(tree, ALWAYS_TRUE) or (isinstance(tree, ast.Constant) and bool(tree.value))


def read_assertions(
    reader: Reader, path: KeyPath, texts: list[Any], scope: Scope
) -> dict[str, Expression]:
    found = {}
    for index, text in enumerate(texts):
        test = reader.expression((*path, index), text, scope)
        if text is not None and test is not MISSING:
            tree = ast.parse(test.text, mode="eval").body
            if is_always_true(tree):
                help = "give one condition, with no message; for a sequence use all(...)"
                reader.document.report((*path, index), "this assertion can never fail", help)
            is_free = not scope.knows(NOTED) and NOTED not in test.text
            found[" ".join(text.split("\n")).strip()] = noting(test, tree) if is_free else test
    return found


def check_param(reader: Reader, path: KeyPath, name: str) -> None:
    if reader.declared.get(name) not in ("params", "sweep") and not reader.is_partial:
        params = [k for k, section in reader.declared.items() if section in ("params", "sweep")]
        help = did_you_mean(name, params) if params else "give it a default under `params`"
        reader.document.report(path, f"`{name}` is not a param", help, at_key=path[-1] == name)


def check_option(reader: Reader, path: KeyPath, value: Any, schema: Schema) -> None:
    """What its schema notes and cannot itself test."""
    report = reader.document.report
    if "x-axis" in schema and isinstance(value, str):
        check_param(reader, path, value)
    for name, held in value.items() if isinstance(value, dict) else ():
        if "x-fields" in schema:
            check_option(reader, (*path, name), held, schema["properties"][name])
        if schema.get("x-keys") == "params":
            check_param(reader, (*path, name), name)
        elif schema.get("x-keys") == "device types":
            check_device(reader, (*path, name), name, at_key=True)
            if ":" in str(name):
                report(
                    (*path, name), f"`{path[-1]}` takes device types, with no index", at_key=True
                )
        if "x-ranges" in schema and isinstance(held, list) and len(held) == 2:
            if None not in held and held[0] > held[1]:
                report(
                    (*path, name), "this range is empty", "write [low, high], or {values: [...]}"
                )
    inputs = [name for name, section in reader.declared.items() if section == "inputs"]
    named = {path: value} if "x-input" in schema else {}
    named |= {(*path, k): name for k, name in enumerate(value if "x-items" in schema else ())}
    for place, name in named.items():
        if name is not None and name not in inputs and not reader.is_partial:
            help = did_you_mean(name, inputs) if inputs else "the spec has no `inputs`"
            report(place, f"`{name}` is not an input", help)
    if "x-formulas" in schema:
        check_metrics(reader, path, value, schema.get("x-built-in", []))
    try:
        re.compile(value if schema.get("format") == "regex" else "")
    except (re.error, OverflowError) as error:
        report(path, f"invalid regular expression: {error}")


def options_marked(checks: dict[str, Options], note: str) -> list[tuple[str, str, Any]]:
    """The check, option and note of those that are given and have this note in their schema."""
    return [
        (kind, key, schema[note])
        for kind, given in checks.items()
        for key, schema in check_schemas()[kind]["properties"].items()
        if key in given and note in schema
    ]


def metrics_given(kind: str, options: Options) -> list[str]:
    """Those that the check's results can have."""
    schema = check_schemas()[kind]
    tables = [
        options.get(k) or v.get("default")
        for k, v in schema["properties"].items()
        if "x-formulas" in v
    ]
    named = [str(name) for table in tables if isinstance(table, dict) for name in table]
    return [*named, *schema["x-metrics"]]


def check_metrics(
    reader: Reader, path: KeyPath, given: dict[str, Any], built_in: list[str]
) -> None:
    result = stored_schema("results")["definitions"]["result"]
    for name, text in given.items():
        taken = {*result["properties"]["metrics"]["properties"], "output", "expected"} - {*built_in}
        if text is None and name not in built_in:
            help = f"{did_you_mean(str(name), built_in)}, or give it an expression"
            reader.document.report((*path, name), f"`{name}` is not built in", help, at_key=True)
        elif reader.check_name((*path, name)) and (name in taken or name in reader.declared):
            help = "pick another name"
            reader.document.report(
                (*path, name), f"`{name}` means something else", help, at_key=True
            )


def read_check(reader: Reader, path: KeyPath, given: dict[str, Any], scope: Scope) -> Options:
    schema = check_schemas()[path[-1]]
    shared = reader.document.trail(("checks", path[-1]))[-1].data()
    shared = shared if isinstance(shared, dict) else {}
    options = {}
    for key, value in given.items():
        if key == "assert":
            seen = scope.plus(*metrics_given(path[-1], shared | given), "output", "expected")
            options[key] = read_assertions(reader, (*path, key), value, seen)
        else:
            options[key] = reader.option((*path, key), value, schema["properties"][key], scope)
            check_option(reader, (*path, key), value, schema["properties"][key])
    return options


def read_checks(
    reader: Reader, path: KeyPath, given: dict[str, Any], scope: Scope
) -> dict[str, Options]:
    """In the schema's order."""
    kinds = [kind for kind in check_schemas() if kind in given]
    return {kind: read_check(reader, (*path, kind), given[kind] or {}, scope) for kind in kinds}


def parts_of_checks(checks: dict[str, Options], trains: bool) -> list[str]:
    """Each part that the checks can give, alone and as check/part."""
    found = []
    for kind, options in checks.items():
        schema = check_schemas()[kind]
        parts = (
            options.get("phases", ["step" if trains else "forward"])
            if "phases" in schema["properties"]
            else options.get("parts") or schema["x-parts"]
        )
        found += [name for part in parts if part for name in (part, f"{kind}/{part}")]
    return list(dict.fromkeys(found))
