"""Turning Python's values into what the command line would have been given."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import click
import yaml

from .. import cli
from ..compiler.errors import Source
from ..compiler.reading.document import Document
from ..compiler.reading.load import parse, read_scalar
from ..errors import UsageFault

Names = str | Iterable[str]
STR = "tag:yaml.org,2002:str"


class SpecDumper(yaml.SafeDumper):
    def text(self, value: object) -> yaml.Node:
        """It would leave 1e-3 bare, which only YAML 1.1 reads as text."""
        text = str(value)
        style = "|" if "\n" in text else None if isinstance(read_scalar(text), str) else '"'
        return self.represent_scalar(STR, text, style)

    def refuse(self, value: object) -> yaml.Node:
        raise UsageFault(
            f"a spec holds plain data and Python as text, not a {type(value).__name__};"
            " specgen.check takes live objects"
        )


SpecDumper.add_representer(str, SpecDumper.text)
SpecDumper.add_multi_representer(type(Path()), SpecDumper.text)
SpecDumper.add_multi_representer(dict, SpecDumper.represent_dict)
SpecDumper.add_multi_representer(object, SpecDumper.refuse)


def document_of(spec: Mapping[str, Any], name: str) -> Document:
    """As if it were NAME.yaml in the working directory."""
    text = yaml.dump(dict(spec), Dumper=SpecDumper, sort_keys=False, allow_unicode=True)
    return parse(Source(Path(f"{name}.yaml"), text))


def as_flag(name: str, value: object) -> Any:
    """Held to the limits of that option of `specgen run`."""
    option = next(option for option in cli.run.params if option.name == name)
    try:
        return option.type_cast_value(click.Context(cli.run), value)
    except click.BadParameter as error:
        raise UsageFault(error.format_message()) from None


def listed(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def assignments(values: Mapping[str, object] | None) -> list[str]:
    def spelled(value: object) -> str:
        return str(value).removeprefix("torch.")

    return [f"{name}={json.dumps(v, default=spelled)}" for name, v in (values or {}).items()]
