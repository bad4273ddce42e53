"""Replacing a file in one step, so that a failure leaves the old one whole."""

import os
from pathlib import Path


def write_atomically(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.exists() and not path.is_file():
        path.write_bytes(content)  # Such as /dev/stdout, which must not be replaced.
        return
    path = path.resolve()
    draft = path.with_name(f".specgen-{os.getpid()}.tmp")
    try:
        draft.write_bytes(content)
        if path.exists():
            draft.chmod(path.stat().st_mode)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
