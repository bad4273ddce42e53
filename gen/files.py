"""Reading specgen's own files, and replacing a user's."""

import uuid
from importlib import resources
from pathlib import Path


def read_template(name: str) -> str:
    """templates/ is no package, but lies beside one, in a clone as in a wheel."""
    beside = Path(str(resources.files("specgen.schema")))
    return (beside.with_name("templates") / name).read_text("utf-8")


def write_atomically(path: Path, content: bytes) -> None:
    """In one step, so that a failure leaves the old file whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.exists() and not path.is_file():
        path.write_bytes(content)  # Such as /dev/stdout, which must not be replaced.
        return
    path = path.resolve()
    draft = path.with_name(f".specgen-{uuid.uuid4().hex}.tmp")
    try:
        draft.write_bytes(content)
        if path.exists():
            draft.chmod(path.stat().st_mode)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
