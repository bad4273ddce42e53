"""The JSON Schemas. A spec's is the language's, with a branch for each check and backend."""

import functools
import json
from importlib import resources
from typing import Any

from ..registry import registered

Schema = dict[str, Any]


def stored_schema(name: str) -> Schema:
    schema: Schema = json.loads(
        (resources.files("specgen.schema") / f"{name}.schema.json").read_bytes()
    )
    return schema


def branch_of(description: str, options: Schema) -> Schema:
    return {
        "description": description,
        "type": ["object", "null"],
        "properties": options | {"assert": {"$ref": "#/definitions/assert"}},
        "additionalProperties": False,
    }


@functools.cache
def spec_schema() -> Schema:
    schema = stored_schema("language")
    shared = schema["properties"]["checks"]["properties"]
    own = schema["definitions"]["variant"]["properties"]["checks"]["properties"]
    for kind, plugin in registered("checks").items():
        given: Schema = {"description": f"The {kind} check.", "properties": {}} | plugin.manifest
        options = given["properties"]
        notes = {key: value for key, value in given.items() if key.startswith("x-")}
        shared[kind] = (
            branch_of(given["description"], options) | {"x-parts": [kind], "x-metrics": []} | notes
        )
        replaceable = {key: option for key, option in options.items() if "x-per-variant" in option}
        own[kind] = branch_of(f"How {kind} judges this variant.", replaceable)
    schema["definitions"]["backend"]["enum"] += registered("backends")
    return schema


def schema_text(name: str) -> str:
    return json.dumps(spec_schema() if name == "spec" else stored_schema(name), indent=2) + "\n"
