"""The verdict on one part, from two sets of saved values."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypedDict

import torch

from ...core.results import Status
from ...values.trees import Leaves
from .tolerance import ROUNDING, Finding, Opinion, Referee, Rule, compare_tensors

MOSTLY_ERROR = 0.5
MOST_EXCUSED = 0.05
ByPath = Callable[[str, Any], Opinion]


class EquivalenceMetrics(TypedDict, total=False):
    max_error: float
    float64_error: float
    path: str
    rtol: float
    atol: float
    trial: int
    step: int
    skipped_steps: int


@dataclass
class Verdict:
    status: Status = Status.PASS
    reason: str | None = None
    in_values: bool = False
    metrics: EquivalenceMetrics = field(default_factory=lambda: EquivalenceMetrics())
    wrong: list[str] = field(default_factory=list)  # The paths that failed.

    def mark(self, status: Status, reason: str) -> "Verdict":
        self.status, self.reason = status, reason
        return self


def floats_as_tensors(ours: Leaves, theirs: Leaves, rule: Rule) -> Leaves:
    """A Python float most likely came from float32 work, unless settings say float64."""
    converted = dict(ours)
    for path, value in ours.items():
        if type(value) is type(theirs[path]) is float:
            size = max(abs(value), abs(theirs[path]))
            is_wide = rule.rounding == ROUNDING[torch.double] or not 1e-37 < size < 1e38
            dtype = torch.double if is_wide else torch.float
            converted[path] = torch.tensor(value, dtype=dtype)
    return converted


def compare_leaves(expected: Any, actual: Any, rule: Rule, referee: Referee) -> Finding:
    if isinstance(expected, torch.Tensor) and isinstance(actual, torch.Tensor):
        return compare_tensors(expected, actual, rule, referee)
    kinds = [tuple if type(leaf) is list else type(leaf) for leaf in (actual, expected)]
    if kinds[0] is not kinds[1]:
        got, want = type(actual).__name__, type(expected).__name__
        return Finding(f"{got} for {rule.against}'s {want}")
    if kinds[0] is tuple or expected == actual:
        return Finding()
    return Finding(f"{actual!r:.80} for {rule.against}'s {expected!r:.80}", True)


def zeros_would_pass(expected: Any, found: Finding, rule: Rule, referee: Referee) -> bool:
    if not isinstance(expected, torch.Tensor):
        return expected is None or expected in (0, "", [], (), {})
    ask = referee if found.refereed else lambda: ""
    return not compare_tensors(expected, torch.zeros_like(expected), rule, ask).problem


def compare_structure(expected: Leaves, actual: Leaves, rule: Rule) -> Verdict:
    sides = {"lacks": [path for path in expected if path not in actual]}
    sides["adds"] = [path for path in actual if path not in expected]
    told = " and ".join(
        f"{verb} {', '.join(paths if len(paths) <= 4 else [*paths[:4], '...'])}"
        for verb, paths in sides.items()
        if paths
    )
    path = (sides["lacks"] + sides["adds"])[0]
    verdict = Verdict(metrics={"path": "output" if path.startswith("output") else path})
    return verdict.mark(Status.FAIL, f"beside {rule.against}, it {told}")


def compare_part(expected: Leaves, actual: Leaves, rule: Rule, referee: ByPath) -> Verdict:
    if expected.keys() != actual.keys():
        return compare_structure(expected, actual, rule)
    pairs = (expected, actual), (actual, expected)
    expected, actual = (floats_as_tensors(*pair, rule) for pair in pairs)
    ask = {path: partial(referee, path, leaf) for path, leaf in expected.items()}
    found = {k: compare_leaves(expected[k], actual[k], rule, ask[k]) for k in expected}
    verdict = Verdict()
    verdict.metrics["max_error"] = max((f.max_error for f in found.values()), default=0.0)
    errors = {k: f.float64_error for k, f in found.items() if f.float64_error is not None}
    if errors:
        verdict.metrics["float64_error"] = max(errors.values())
    judged = [k for k, leaf in expected.items() if torch.is_tensor(leaf)] or list(found)
    if wrong := [path for path in found if found[path].problem]:
        path = min(wrong, key=lambda path: found[path].in_values)
        more = f" (and {len(wrong) - 1} more)" if len(wrong) > 1 else ""
        verdict.mark(Status.FAIL, f"{path}{more}: {found[path].problem}")
        verdict.in_values, verdict.wrong = found[path].in_values, wrong
        verdict.metrics["path"] = path
        if not verdict.in_values:
            del verdict.metrics["max_error"]
    elif all(zeros_would_pass(expected[k], found[k], rule, ask[k]) for k in judged):
        verdict.mark(Status.INCONCLUSIVE, "zeros would have passed too")
    elif lost := [path for path, error in errors.items() if error > MOSTLY_ERROR]:
        doubt = f"{lost[0]} is mostly error: {errors[lost[0]]:.0%} off float64"
        verdict.mark(Status.INCONCLUSIVE, doubt)
    elif wide := [path for path in found if found[path].excused > MOST_EXCUSED]:
        doubt = f"{wide[0]} differs by {found[wide[0]].excused:.0%}, but rounding alone"
        verdict.mark(Status.INCONCLUSIVE, f"{doubt} moves it about as much")
    if found:
        largest = max(judged, key=lambda path: found[path].max_error)
        if tolerance := found[verdict.metrics.setdefault("path", largest)].tolerance:
            verdict.metrics["rtol"], verdict.metrics["atol"] = tolerance
    return verdict
