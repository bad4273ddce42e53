"""`specgen new`: a commented spec that runs, with the schema beside it for editors."""

import json
import os
import re
import shlex
from pathlib import Path

import jinja2

from .building.layout import SUFFIXES
from .compiler.emitting.literals import escaped
from .compiler.reading.schemas import schema_text
from .errors import Fault, UsageFault
from .files import read_template, write_atomically

SCHEMA = "spec.schema.json"


def language_model(model: str, folder: Path) -> dict[str, object]:
    """A local one is found from the spec's folder, wherever that is run from."""
    if not (local := Path(model)).exists():
        if local.suffix == ".json" or not re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", model):
            raise UsageFault(f"{model!r} is no file or folder, and no name of a model")
        return {"model": json.dumps(model), "source": "name", "has_weights": True}
    if local.is_dir() and not (local / "config.json").exists():
        raise UsageFault(f"{model} holds no config.json")
    has_weights = any(file.suffix in (".safetensors", ".bin") for file in local.glob("*"))
    way = json.dumps(os.path.relpath(local, folder), ensure_ascii=False)
    return {"model": way, "source": "spec_folder / name", "has_weights": has_weights}


def write_starter(name: str, model: str | None = None) -> Path:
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
    blanks = {} if model is None else language_model(model, path.parent)
    source = read_template("language_model.yaml.j2" if blanks else "starter.yaml.j2")
    template = jinja2.Template(source, keep_trailing_newline=True)
    write_atomically(schema, schema_text("spec").encode())
    write_atomically(
        path,
        template.render(blanks, schema=SCHEMA, path=escaped(shlex.quote(path.as_posix()))).encode(),
    )
    return path
