"""What another package's check or backend may import. A script gets all of it linked in."""

from .runtime.backends.building import BuildingBackend
from .runtime.backends.flat import FlatBackend, FlatModule
from .runtime.checks.equivalence.check import Equivalence
from .runtime.checks.equivalence.reference import Trial
from .runtime.checks.equivalence.sides import Sides
from .runtime.checks.per_variant import PhaseCheck, VariantCheck
from .runtime.checks.timing.ratio_rules import RatioRules
from .runtime.core.backend import Backend
from .runtime.core.declaration import Defect
from .runtime.core.errors import Refusal, Skip
from .runtime.core.lineup import Check, Lineup
from .runtime.core.prepared import Prepared, Work
from .runtime.core.results import Coverage, Result, Role, Status
from .runtime.values.trees import tensors_in

__all__ = [
    "Backend",
    "BuildingBackend",
    "Check",
    "Coverage",
    "Defect",
    "Equivalence",
    "FlatBackend",
    "FlatModule",
    "Lineup",
    "PhaseCheck",
    "Prepared",
    "RatioRules",
    "Refusal",
    "Result",
    "Role",
    "Sides",
    "Skip",
    "Status",
    "Trial",
    "VariantCheck",
    "Work",
    "tensors_in",
]
