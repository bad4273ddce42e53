"""Compile YAML specs into standalone PyTorch benchmark scripts, and run their checks."""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.1.0"
__all__ = ["Error", "Result", "Results", "SpecError", "build", "check", "load", "run"]

if TYPE_CHECKING:
    from .api import Error, Result, Results, SpecError, build, check, load, run
else:

    def __getattr__(name: str) -> object:
        """On first use: pytest imports this in every run, and a worker may lack what they need."""
        if name not in __all__:
            raise AttributeError(f"module 'specgen' has no attribute {name!r}")
        return getattr(import_module(".api", __name__), name)

    def __dir__() -> list[str]:
        return [*globals(), *__all__]
