"""Writing a script without ever losing a file."""

from pathlib import Path

from ..compiler.api import Compiled
from ..compiler.emitting.link import shared_harness
from ..errors import Fault
from ..files import write_atomically
from .layout import Target, header_of, shown


def files_of(target: Target, compiled: Compiled) -> dict[Path, str]:
    """The harness first, so that a refusal to replace it leaves the old script working."""
    shared = {target.shared_file: shared_harness()} if compiled.script.is_shared else {}
    return shared | {target.script: compiled.text}


def current_text(script: Path) -> str | None:
    """None if it is missing. Line ends are as git may have checked them out."""
    if not script.exists():
        return None
    if not script.is_file() or not header_of(script):
        raise Fault(f"{shown(script)} was not written by specgen; move it away, or use -o")
    return script.read_text(encoding="utf-8", errors="replace")


def write_script(script: Path, text: str) -> bool:
    """Whether anything changed."""
    if current_text(script) == text:
        return False
    write_atomically(script, text.encode())
    return True
