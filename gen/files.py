"""Reading specgen's own files, and replacing a user's."""

import contextlib
import uuid
from collections.abc import Iterator
from importlib import resources
from pathlib import Path


def read_template(name: str) -> str:
    """templates/ is no package, but lies beside one, in a clone as in a wheel."""
    beside = Path(str(resources.files("specgen.schema")))
    return (beside.with_name("templates") / name).read_text("utf-8")


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a draft, which takes the file's place in one step, or not at all."""
    path = path.resolve()
    draft = path.with_name(f".specgen-{uuid.uuid4().hex}.tmp")
    try:
        yield draft
        if path.exists():
            draft.chmod(path.stat().st_mode)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.exists() and not path.is_file():
        path.write_bytes(content)  # Such as /dev/stdout, which must not be replaced.
        return
    with replacing(path) as draft:
        draft.write_bytes(content)
