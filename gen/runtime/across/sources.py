"""The user's own modules that a worker has loaded, for --resume. Needs no torch."""

import functools
import hashlib
import os
import sys
from pathlib import Path

from ..core.errors import LIBRARIES


def digest_of(path: str) -> str:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()[:16] if os.path.isfile(path) else ""


digest_as_first_seen = functools.cache(digest_of)


def local_sources() -> dict[str, str]:
    """By path, which is relative below the working directory."""
    found = {}
    for name, module in list(sys.modules.items()):
        path = getattr(module, "__dict__", {}).get("__file__")
        # What compilers generate and load has no finder's spec under its own name.
        is_imported = getattr(getattr(module, "__dict__", {}).get("__spec__"), "name", "") == name
        if is_imported and isinstance(path, str) and not LIBRARIES.search(path):
            if name.partition(".")[0] not in ("specgen", "torch", "_remote_module_non_scriptable"):
                path = os.path.abspath(path).removeprefix(os.getcwd() + os.sep)
                found[path] = digest_as_first_seen(path)
    return found
