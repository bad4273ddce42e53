"""What `import specgen` offers."""

from ..compiler.errors import SpecError
from ..errors import Fault as Error
from .live import check
from .results import Result, Results, load
from .specs import build, run

__all__ = ["Error", "Result", "Results", "SpecError", "build", "check", "load", "run"]
