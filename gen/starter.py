"""`specgen new`: a commented spec that runs, with the schema beside it for editors."""

import shlex
from pathlib import Path

import jinja2

from .building.layout import SUFFIXES
from .compiler.emitting.literals import escaped
from .compiler.reading.schemas import schema_text
from .errors import Fault, UsageFault
from .files import read_template, write_atomically

SCHEMA = "spec.schema.json"


def write_starter(name: str) -> Path:
    """A bare name goes into specs/; a path with a YAML suffix is taken as it is."""
    given = Path(name)
    if not given.stem.strip(". "):
        raise UsageFault(f"{name!r} cannot name a spec")
    path = given if given.suffix.lower() in SUFFIXES else Path(f"{name}.yaml")
    if path != given and given.parts[0] != "specs":
        path = "specs" / path
    if path.exists():
        raise Fault(f"{path} exists already")
    schema = path.with_name(SCHEMA)
    if schema.exists() and b'"specgen spec"' not in schema.read_bytes():
        raise Fault(f"{schema} exists, and is not specgen's")
    template = jinja2.Template(read_template("starter.yaml.j2"), keep_trailing_newline=True)
    write_atomically(schema, schema_text("spec").encode())
    write_atomically(
        path, template.render(schema=SCHEMA, path=escaped(shlex.quote(path.as_posix()))).encode()
    )
    return path
