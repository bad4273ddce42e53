"""The verdict on one part of a result."""

import numbers
from dataclasses import dataclass, field, replace
from typing import Any, TypedDict

import torch

from ..core.account import first_few
from ..core.results import Coverage, Status
from ..values.trees import Leaves
from .evidence import ROUNDING, Evidence, Finding, Rule, Spelled
from .tensors import SETTLE, judge_tensors


class EquivalenceMetrics(TypedDict, total=False):
    max_error: float
    float64_error: float
    resolution: float
    path: str
    rtol: float
    atol: float
    trial: int
    in_backward: bool
    step: int
    shaken: list[str]
    skipped_steps: int
    launches: int


@dataclass
class Verdict:
    status: Status = Status.PASS
    reason: str | None = None
    in_values: bool = False
    is_discrete: bool = False  # Whether all that is wrong is ids or indices.
    is_resolved: bool = False  # If not, more runs could show a coarser resolution.
    metrics: EquivalenceMetrics = field(default_factory=lambda: EquivalenceMetrics())
    wrong: list[str] = field(default_factory=list)  # The paths that did not pass.
    lost: float = 0  # Of `path`, as in its finding.
    covered: Coverage = field(default_factory=Coverage)

    def mark(self, status: Status, reason: str) -> "Verdict":
        self.status, self.reason = status, reason
        self.metrics.pop("resolution", None)
        return self


def as_tensors(expected: Any, actual: Any, rule: Rule) -> tuple[Any, Any]:
    """Python's and numpy's floats most likely came from float32 work, unless they say less."""
    sides = expected, actual
    if not all(
        isinstance(s, numbers.Complex) and not isinstance(s, numbers.Integral) for s in sides
    ):
        # numpy's scalars are what its arrays give where torch has tensors of no dimension.
        has_tensor = any(map(torch.is_tensor, sides))
        found = [
            (torch.as_tensor(s) if has_tensor else s.item()) if hasattr(s, "dtype") else s
            for s in sides
        ]
        return found[0], found[1]
    size = max(abs(complex(side)) for side in sides)
    is_wide = rule.bitwise or rule.rounding == ROUNDING[torch.double] or not 1e-37 < size < 1e38
    dtype = torch.double if is_wide else torch.float
    if any(str(getattr(side, "dtype", "")) == "float16" for side in sides):
        dtype = torch.half
    wide = [torch.tensor(complex(s), dtype=torch.cdouble) for s in sides]
    found = [
        t.real.to(dtype) if isinstance(s, numbers.Real) else t.to(dtype.to_complex())
        for s, t in zip(sides, wide, strict=True)
    ]
    return found[0], found[1]


def judge_leaf(evidence: Evidence, rule: Rule) -> Finding:
    expected, actual = as_tensors(evidence.expected, evidence.actual, rule)
    if isinstance(expected, torch.Tensor) and isinstance(actual, torch.Tensor):
        return judge_tensors(replace(evidence, expected=expected, actual=actual), rule)
    if isinstance(expected, Spelled):
        actual = Spelled(repr(actual))
    kinds = [tuple if type(leaf) is list else type(leaf) for leaf in (actual, expected)]
    if kinds[0] is not kinds[1]:
        got, want = type(actual).__name__, type(expected).__name__
        return Finding(f"{got} for {rule.against}'s {want}")
    if kinds[0] is tuple or expected == actual:
        return Finding(resolution=None if expected in (None, 0, "", [], (), {}) else 0)
    return Finding(f"{actual!r:.80} for {rule.against}'s {expected!r:.80}", in_values=True)


def compare_structure(expected: Leaves, actual: Leaves, rule: Rule) -> Verdict:
    sides = {"lacks": [path for path in expected if path not in actual]}
    sides["adds"] = [path for path in actual if path not in expected]
    told = " and ".join(f"{verb} {first_few(paths)}" for verb, paths in sides.items() if paths)
    path = (sides["lacks"] + sides["adds"])[0]
    verdict = Verdict(metrics={"path": "output" if path.startswith("output") else path})
    return verdict.mark(Status.FAIL, f"beside {rule.against}, it {told}")


def resolution_of(expected: Leaves, found: dict[str, Finding]) -> float | None:
    """The coarsest of the tensors that have one; of other values only if there is no tensor."""
    tensors = [k for k in found if found[k].tolerance or torch.is_tensor(expected[k])]
    filled = [k for k in tensors if not torch.is_tensor(expected[k]) or expected[k].numel()]
    if tensors and not filled:  # Shape and dtype are the whole of an empty tensor.
        return 0
    known = [found[k].resolution for k in filled or found]
    return max((one for one in known if one is not None), default=None)


def verdict_from(expected: Leaves, found: dict[str, Finding]) -> Verdict:
    verdict = Verdict()
    verdict.metrics["max_error"] = max((f.max_error for f in found.values()), default=0.0)
    if errors := [f.float64_error for f in found.values() if f.float64_error is not None]:
        verdict.metrics["float64_error"] = max(errors)
    if wrong := [path for path in found if found[path].problem]:
        path = min(wrong, key=lambda path: (found[path].in_values, bool(found[path].doubt)))
        more = f" (and {len(wrong) - 1} more)" if len(wrong) > 1 else ""
        verdict.mark(Status.FAIL, told := f"{path}{more}: {found[path].problem}")
        verdict.in_values, verdict.wrong = found[path].in_values, wrong
        verdict.metrics["path"], verdict.lost = path, found[path].lost
        if not verdict.in_values:
            del verdict.metrics["max_error"]
        elif found[path].doubt:
            verdict.mark(Status.INCONCLUSIVE, f"{found[path].doubt}; {told}")
        elif all(getattr(expected[k], "dtype", None) is torch.int64 for k in wrong):
            verdict.is_discrete = True
            verdict.reason = f"{told}; if these are indices of tied values, {SETTLE}"
    elif doubted := [path for path in found if found[path].doubt]:
        path = verdict.metrics["path"] = max(doubted, key=lambda path: found[path].lost)
        verdict.wrong, verdict.lost = doubted, found[path].lost
        verdict.mark(Status.INCONCLUSIVE, f"{path} {found[path].doubt}")
    elif (resolution := resolution_of(expected, found)) is None:
        verdict.mark(Status.INCONCLUSIVE, "zeros would have passed too")
    else:
        verdict.metrics["resolution"] = resolution
    if found:
        largest = max(found, key=lambda k: (bool(found[k].tolerance), found[k].max_error))
        if tolerance := found[verdict.metrics.setdefault("path", largest)].tolerance:
            verdict.metrics["rtol"], verdict.metrics["atol"] = tolerance
    return verdict


def judge_plainly(expected: Leaves, actual: Leaves, rule: Rule) -> Verdict:
    """With no evidence but the two results."""
    if expected.keys() != actual.keys():
        return compare_structure(expected, actual, rule)
    found = {k: judge_leaf(Evidence(expected[k], actual[k]), rule) for k in expected}
    return verdict_from(expected, found)


def is_far_from(expected: Leaves, actual: Leaves) -> bool:
    """By more than float16's rounding, or their own if that is more."""
    rule = Rule(equal_nan=True, rounding=ROUNDING[torch.float16])
    return judge_plainly(expected, actual, rule).status == Status.FAIL
