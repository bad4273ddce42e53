"""Finding checks and backends, ours and those of other packages alike. It runs none of their code.

Each is a class in a module, with a manifest of the same name beside it.
"""

import functools
import json
import re
from dataclasses import dataclass
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

from jsonschema import Draft7Validator
from jsonschema.exceptions import best_match

from ..errors import Fault

RUNTIME = Path(__file__).parents[1] / "runtime"
Kind = Literal["checks", "backends"]
TAKEN = {"checks": ("choose", "load", "capture"), "backends": ("eager",)}


@dataclass(frozen=True)
class Plugin:
    symbol: str  # The name of its class.
    manifest: dict[str, Any]
    module: str = ""  # With its file, if it is another package's.
    path: Path | None = None


def class_name(word: str) -> str:
    return word.title().replace("_", "")


def file_of(module: str) -> Path | None:
    """Without importing the packages above it."""
    top, *rest = module.split(".")
    if not (found := find_spec(top)):
        return None
    homes = [Path(folder, *rest) for folder in found.submodule_search_locations or ()]
    files = [file for home in homes for file in (home / "__init__.py", home.with_suffix(".py"))]
    files += [Path(found.origin)] if found.origin and not rest else []
    return next((file for file in files if file.suffix == ".py" and file.is_file()), None)


def built_in(kind: Kind) -> dict[str, Plugin]:
    found = {}
    for path in (RUNTIME / kind).rglob("*.json"):
        name = path.parent.name if path.parent.name != kind else path.stem
        symbol = class_name(name) + ("Backend" if kind == "backends" else "")
        found[name] = Plugin(symbol, json.loads(path.read_bytes()))
    return dict(sorted(found.items(), key=lambda item: item[1].manifest["x-order"]))


def read_entry_point(entry: metadata.EntryPoint) -> Plugin:
    if not (entry.name.isidentifier() and re.fullmatch(r"[\w.]+:\w+", entry.value)):
        raise ValueError('write it as name = "package.module:Class"')
    if not (path := file_of(entry.module)):
        raise ValueError(f"there is no source file of {entry.module}")
    beside = path.with_suffix(".json")
    manifest = json.loads(beside.read_bytes()) if beside.exists() else {}
    if not isinstance(manifest, dict):
        raise ValueError(f"{beside} must hold an object")
    if problem := best_match(Draft7Validator(Draft7Validator.META_SCHEMA).iter_errors(manifest)):
        raise ValueError(f"{beside}, at {problem.json_path}: {problem.message}")
    return Plugin(entry.attr, manifest, entry.module, path)


@functools.cache
def entry_points() -> list[metadata.EntryPoint]:
    """Of both kinds in one search, which reads every installed package's list."""
    every = (entry for package in metadata.distributions() for entry in package.entry_points)
    ours = {(e.group, e.name, e.value): e for e in every if e.group.startswith("specgen.")}
    return [ours[key] for key in sorted(ours)]


@functools.cache
def registered(kind: Kind) -> dict[str, Plugin]:
    found = built_in(kind)
    for entry in entry_points():
        try:
            if entry.group == f"specgen.{kind}":
                if entry.name in (*found, *TAKEN[kind]):
                    raise ValueError("that name is taken")
                found[entry.name] = read_entry_point(entry)
        except (ValueError, OSError) as error:
            told = f"the entry point {entry.name} = {entry.value} in {entry.group}"
            raise Fault(f"cannot use {told}: {error}") from None
    return found
