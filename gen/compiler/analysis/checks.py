"""Reading settings and checks, whose branches of the schema say what they hold."""

import ast
import json
import re
from dataclasses import replace
from typing import Any

from ..errors import did_you_mean, nearest
from ..reading.document import KeyPath
from ..reading.validate import Schema, schema_text, setting_schemas, spec_schema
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


def read_assertions(
    reader: Reader, path: KeyPath, texts: list[Any], scope: Scope
) -> dict[str, Expression]:
    found = {}
    for index, text in enumerate(texts):
        test = reader.expression((*path, index), text, scope)
        if text is not None and test is not MISSING:
            tree = ast.parse(test.text, mode="eval").body
            if isinstance(tree, ALWAYS_TRUE) or (
                isinstance(tree, ast.Constant) and isinstance(tree.value, str)
            ):
                help = "give one condition, with no message; for a sequence use all(...)"
                reader.document.report((*path, index), "this assertion can never fail", help)
            is_free = not scope.knows(NOTED) and NOTED not in test.text
            found[" ".join(text.split("\n")).strip()] = noting(test, tree) if is_free else test
    return found


def check_param(reader: Reader, path: KeyPath) -> None:
    if reader.declared.get(name := path[-1]) not in ("params", "sweep") and not reader.is_partial:
        params = [k for k, section in reader.declared.items() if section in ("params", "sweep")]
        help = did_you_mean(name, params) if params else "give it a default under `params`"
        reader.document.report(path, f"`{name}` is not a param", help, at_key=True)


def check_stress(reader: Reader, path: KeyPath, given: dict[str, Any]) -> None:
    for name, ends in given.get("vary", {}).items():
        if isinstance(ends, list) and len(ends) == 2 and None not in ends and ends[0] > ends[1]:
            help = "write [low, high], or {values: [...]}"
            reader.document.report((*path, "vary", name), "this range is empty", help)
    inputs = [name for name, section in reader.declared.items() if section == "inputs"]
    for index, name in enumerate(given.get("inputs", [])):
        if name is not None and name not in inputs and not reader.is_partial:
            help = did_you_mean(name, inputs) if inputs else "the spec has no `inputs`"
            reader.document.report((*path, "inputs", index), f"`{name}` is not an input", help)


def metrics_given(kind: str, options: Options) -> list[str]:
    """Those that the check's results can have."""
    schema = check_schemas()[kind]
    named = options.get("metrics") or schema["properties"].get("metrics", {}).get("default", {})
    return [*(map(str, named) if isinstance(named, dict) else ()), *schema["x-metrics"]]


def check_metrics(reader: Reader, path: KeyPath, given: dict[str, Any]) -> None:
    built_in = check_schemas()["quality"]["properties"]["metrics"]["x-built-in"]
    result = json.loads(schema_text("results"))["definitions"]["result"] if given else {}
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
    for key in ("over", "vary"):
        for name in given.get(key, {}):
            check_param(reader, (*path, key, name))
    check_stress(reader, path, given)
    check_metrics(reader, (*path, "metrics"), given.get("metrics", {}))
    try:
        re.compile(given.get("match", ""))
    except (re.error, OverflowError) as error:
        reader.document.report((*path, "match"), f"invalid regular expression: {error}")
    for kind in given["cache"] if isinstance(given.get("cache"), dict) else ():
        check_device(reader, (*path, "cache", kind), kind, at_key=True)
        if ":" in str(kind):
            reader.document.report(
                (*path, "cache", kind), "`cache` takes device types, with no index", at_key=True
            )
    return options


def read_checks(
    reader: Reader, path: KeyPath, given: dict[str, Any], scope: Scope
) -> dict[str, Options]:
    """In the schema's order, which starts with equivalence."""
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
