"""The user's own modules that a worker has loaded. Needs no torch."""

import functools
import hashlib
import os
import sys
from pathlib import Path

from ..core.errors import LIBRARIES


def digest_of(path: str) -> str:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()[:16] if os.path.isfile(path) else ""


digest_as_first_seen = functools.cache(digest_of)


def imported_files() -> dict[str, str]:
    """By module, and without the standard library's and specgen's."""
    found = {}
    for name, module in list(sys.modules.items()):
        path = getattr(module, "__dict__", {}).get("__file__")
        # What compilers generate and load has no finder's spec under its own name.
        is_imported = getattr(getattr(module, "__dict__", {}).get("__spec__"), "name", "") == name
        top = name.partition(".")[0]
        if is_imported and isinstance(path, str) and top not in sys.stdlib_module_names:
            if top not in ("specgen", "_remote_module_non_scriptable"):
                found[name] = path
    return found


def local_sources() -> dict[str, str]:
    """By path, which is relative below the working directory."""
    paths = (
        os.path.abspath(path).removeprefix(os.getcwd() + os.sep)
        for name, path in imported_files().items()
        if name.partition(".")[0] != "torch" and not LIBRARIES.search(path)
    )
    return {path: digest_as_first_seen(path) for path in paths}
