"""Writing a script without ever losing a file."""

import os
from pathlib import Path

from .layout import BuildError, header_of, shown


def current_text(script: Path) -> str | None:
    """None if it is missing. Line ends are as git may have checked them out."""
    if not script.exists():
        return None
    if not script.is_file() or not header_of(script):
        raise BuildError(
            f"{shown(script)} was not written by specgen; move it away, or use -o"
        )
    return script.read_text(encoding="utf-8", errors="replace")


def write_script(script: Path, text: str) -> bool:
    """Whether anything changed."""
    if current_text(script) == text:
        return False
    script.parent.mkdir(parents=True, exist_ok=True)
    draft = script.with_name(f".specgen-{os.getpid()}.tmp")
    try:
        draft.write_bytes(text.encode())
        if script.exists():
            draft.chmod(script.stat().st_mode)
        draft.replace(script)
    finally:
        draft.unlink(missing_ok=True)
    return True
