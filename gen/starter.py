"""`specgen new`: a commented spec that runs, with the schema beside it for editors."""

import shlex
from importlib import resources
from pathlib import Path

import jinja2

from .compiler.layout import SUFFIXES
from .compiler.literals import escaped
from .compiler.validate import schema_text
from .errors import Fault, UsageFault
from .files import write_atomically

SCHEMA = "spec.schema.json"


def write_starter(name: str) -> Path:
    """A bare name goes into specs/; a path with a YAML suffix is taken as it is."""
    given = Path(name)
    if not given.stem.strip(". "):
        raise UsageFault(f"{name!r} cannot name a spec")
    path = (
        given
        if given.suffix.lower() in SUFFIXES
        else Path("specs" * (given.parts[0] != "specs"), f"{name}.yaml")
    )
    if path.exists():
        raise Fault(f"{path} exists already")
    schema = path.with_name(SCHEMA)
    if schema.exists() and b'"specgen spec"' not in schema.read_bytes():
        raise Fault(f"{schema} exists, and is not specgen's")
    template = jinja2.Template(
        (resources.files("specgen") / "starter.yaml.j2").read_text("utf-8"),
        keep_trailing_newline=True,
    )
    write_atomically(schema, schema_text("spec").encode())
    write_atomically(
        path,
        template.render(
            schema=SCHEMA, path=escaped(shlex.quote(path.as_posix()))
        ).encode(),
    )
    return path
