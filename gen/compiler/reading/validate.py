"""Holding a document to the JSON Schema, in words that a user can act on."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from jsonschema import Draft7Validator, ValidationError

from ..errors import did_you_mean, nearest
from .document import Document, KeyPath
from .schemas import Schema, spec_schema
from .yaml_hints import QUOTE_HELP

TYPE_WORDS = {
    "object": "a mapping",
    "array": "a list",
    "string": "text",
    "integer": "a whole number",
    "number": "a number",
    "boolean": "true or false",
}
VALUE_WORDS = {dict: "a mapping", list: "a list", str: "text", type(None): "empty"}
LIMIT_WORDS = {
    "minimum": "must be at least {}",
    "maximum": "must be at most {}",
    "exclusiveMinimum": "must be above {}",
    "minItems": "needs at least {} item(s)",
    "maxItems": "takes at most {} items",
    "minProperties": "must not be empty",
    "minLength": "must not be empty",
    "uniqueItems": "lists something twice",
}
LATER_SETTINGS = {"deterministic", "cudnn_benchmark"}  # Released specs may have such params.
# Without one of these, errors about unknown names would only be its echo.
NAMING_KEYS = {
    "params",
    "sweep",
    "let",
    "data",
    "inputs",
    "imports",
    "code",
    "include",
    "model",
    "call",
    "train",
    "modules",
    "loss",
    "optimizer",
    "update",
    "style",
    "variants",
}
NAMED_SECTIONS = {"params", "let", "inputs", "variants", "modules"}
TORCH_ALIASES = {
    "half": "float16",
    "float": "float32",
    "double": "float64",
    "long": "int64",
    "int": "int32",
    "fp16": "float16",
    "fp32": "float32",
    "bf16": "bfloat16",
}


def resolved(schema: Schema) -> Schema:
    name = schema.get("$ref", "").rpartition("/")[2]
    definition: Schema = spec_schema()["definitions"].get(name, schema)
    return definition


def setting_schemas() -> dict[str, Schema]:
    definitions = spec_schema()["definitions"]
    return {name: definitions[name] for name in spec_schema()["x-settings"]}


def grids_of(sweep: Any) -> list[tuple[KeyPath, dict[Any, Any]]]:
    found = (
        [(("sweep", i), g) for i, g in enumerate(sweep)]
        if isinstance(sweep, list)
        else [(("sweep",), sweep)]
    )
    return [(path, grid) for path, grid in found if isinstance(grid, dict)]


def label(path: KeyPath) -> str:
    names = [step for step in path if isinstance(step, str)]
    if not names:
        return "the spec"
    return f"`{names[-1]}`" if path[-1] == names[-1] else f"an item of `{names[-1]}`"


def spell(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def explain_type(
    error: ValidationError, path: KeyPath, document: Document
) -> tuple[str, str | None]:
    schema: Any = error.schema
    kinds = schema["type"] if isinstance(schema["type"], list) else [schema["type"]]
    words = TYPE_WORDS | ({"string": "an expression"} if "x-expression" in schema else {})
    expected = " or ".join(words[kind] for kind in kinds if kind != "null")
    got = VALUE_WORDS.get(type(error.instance)) or spell(error.instance)
    node, help = document.trail(path)[-1], None
    if "string" in kinds and isinstance(error.instance, dict) and node.style != "flow":
        help = f"`: ` starts a mapping in YAML; {QUOTE_HELP}"
    elif "string" in kinds and node.style == "flow":
        help = f"YAML reads a leading bracket as its own; {QUOTE_HELP}"
    elif "array" in kinds and not isinstance(error.instance, (dict, type(None))):
        is_code = "(" in spell(error.instance) and path[0] == "sweep"
        help = f"write it as a list: [{'1, 2, 3' if is_code else spell(error.instance):.60}]"
    elif "object" in kinds and isinstance(error.instance, (list, str)):
        help = "write each entry as `name:` on a line of its own"
    elif kinds == ["string"] and error.instance is not None:
        help = "put it in quotes"
    return f"{label(path)} must be {expected}, not {got}", help


def explain_value(
    error: ValidationError, path: KeyPath, document: Document
) -> tuple[str, str | None]:
    schema: Any = error.schema
    keyword, value = str(error.validator), error.instance
    if keyword == "type":
        return explain_type(error, path, document)
    if keyword == "enum":
        known = [spell(choice) for choice in schema["enum"] if choice is not None]
        alias = TORCH_ALIASES.get(word := spell(value).removeprefix("torch."), word)
        return f"{label(path)} cannot be `{spell(value):.60}`", did_you_mean(alias, known)
    if keyword == "pattern":
        return f"`{value}` {schema.get('patternErrorMessage', 'has the wrong form')}", None
    if keyword not in LIMIT_WORDS:  # Another package's check may use any.
        return f"{label(path)}: {error.message:.200}", None
    return f"{label(path)} {LIMIT_WORDS[keyword].format(schema[keyword])}", None


def help_for_key(key: Any, known: dict[str, Schema]) -> str:
    if " " in str(key) and "lambda" in str(key):
        return f"`: ` starts a mapping in YAML; {QUOTE_HELP}"
    if ":" in str(key):
        return "put a space after the colon"
    homes = [
        name for name, schema in known.items() if key in resolved(schema).get("properties", ())
    ]
    if homes:
        return f"it belongs under `{'` or `'.join(homes[:3])}`; check the indentation"
    if key in spec_schema()["properties"] and not nearest(key, known):
        return "it belongs at the top level; check the indentation"
    return did_you_mean(key, known)


def schema_errors(data: Any) -> Iterator[tuple[KeyPath, ValidationError]]:
    validator = Draft7Validator(spec_schema())
    for error in validator.iter_errors(data):
        yield tuple(error.path), error
    if not isinstance(data, dict):
        return
    # Whether a swept name is a setting depends on `params`, which a schema cannot say.
    params = data["params"] if isinstance(data.get("params"), dict) else {}
    for path, grid in grids_of(data.get("sweep")):
        for name, schema in setting_schemas().items():
            if name in grid and name not in params:
                for error in validator.evolve(schema={"items": schema}).iter_errors(grid[name]):
                    yield (*path, name, *error.path), error


@dataclass
class Validated:
    """The data without what was wrong in it, so that the rest can still be checked."""

    data: dict[Any, Any]
    is_partial: bool = False  # Whether names may have gone with what was removed.

    def remove(self, path: KeyPath) -> None:
        holder: Any = self.data
        for step in path[:-1]:
            holder = holder[step] if isinstance(holder, list) else (holder or {}).get(step)
        self.is_partial |= bool(NAMING_KEYS & set(path[-1:])) or path[0] in ("imports", "include")
        keeps_name = (
            path[0] == "sweep" and len(path) > 1 or path[-2:-1] and path[-2] in NAMED_SECTIONS
        )
        if isinstance(holder, list) or (holder and keeps_name):
            holder[path[-1]] = None
        elif holder:
            holder.pop(path[-1], None)


def code_in(value: Any) -> str:
    """All text that could use a param, but not a swept setting."""
    if isinstance(value, dict):
        skipped = "description", "reason", "where", "when"
        value = [held for key, held in value.items() if key not in skipped]
    return " ".join(map(code_in, value)) if isinstance(value, list) else str(value)


def keep_released_params(data: dict[str, Any]) -> None:
    """A swept name that is used as a param stays one, though a setting now has that name."""
    for _, grid in grids_of(data.get("sweep")):
        for name in sorted(LATER_SETTINGS & grid.keys()):
            if isinstance(values := grid[name], list) and isinstance(
                data.get("params") or {}, dict
            ):
                is_flag = all(isinstance(value, bool) for value in values)
                if not is_flag or values and re.search(rf"(?<![.\w]){name}\b", code_in(data)):
                    data["params"] = params = data.get("params") or {}
                    params.setdefault(name, values[0])


def validate(document: Document) -> Validated:
    data = document.root.data()
    result = Validated(data if isinstance(data, dict) else {})
    keep_released_params(result.data)
    removed: list[KeyPath] = []
    for path, error in list(schema_errors(data)):
        schema: Any = error.schema
        found: Any = error.instance
        if error.validator == "additionalProperties":
            for key in [key for key in found if key not in schema["properties"]]:
                help = help_for_key(key, schema["properties"])
                document.report((*path, key), f"unknown key `{key}`", help, at_key=True)
                result.is_partial |= nearest(key, schema["properties"]) in NAMING_KEYS
                removed.append((*path, key))
        elif error.validator == "required":
            strangers = found.keys() - schema["properties"].keys()
            misspelt = {nearest(key, schema["properties"]) for key in strangers}
            for key in schema["required"]:
                if (
                    key not in found
                    and key not in misspelt
                    and not any(" " in str(k) for k in strangers)
                ):
                    help = resolved(schema["properties"][key]).get("description", "required")
                    document.report(
                        path, f"{label(path)} needs `{key}`", f"`{key}`: {help}", at_key=True
                    )
        else:
            document.report(path, *explain_value(error, path, document))
            result.is_partial |= not path
            if path:
                removed.append(path)
    for path in sorted(removed, key=len, reverse=True):
        result.remove(path)
    return result
