"""The verdict on one part, from two sets of saved values."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch

from ..core.scope import Table
from .tolerance import ROUNDING, Finding, Opinion, Rule, compare_tensors

MOSTLY_ERROR = 0.5
MOST_EXCUSED = 0.05


@dataclass
class Verdict:
    status: str = "pass"
    reason: str | None = None
    in_values: bool = False
    metrics: Table = field(default_factory=dict)
    wrong: list[str] = field(default_factory=list)  # The paths that failed.


def floats_as_tensors(ours: Table, theirs: Table, rule: Rule) -> Table:
    """A Python float most likely came from float32 work, unless settings say float64."""
    converted = dict(ours)
    for path, value in ours.items():
        if type(value) is type(theirs[path]) is float:
            size = max(abs(value), abs(theirs[path]))
            is_wide = rule.rounding == ROUNDING[torch.double] or not 1e-37 < size < 1e38
            converted[path] = torch.tensor(
                value, dtype=torch.double if is_wide else torch.float
            )
    return converted


def compare_leaves(
    expected: Any, actual: Any, rule: Rule, referee: Callable[[], Opinion]
) -> Finding:
    if isinstance(expected, torch.Tensor) and isinstance(actual, torch.Tensor):
        return compare_tensors(expected, actual, rule, referee)
    kinds = [tuple if type(leaf) is list else type(leaf) for leaf in (actual, expected)]
    if kinds[0] is not kinds[1]:
        return Finding(
            f"{type(actual).__name__} for the baseline's {type(expected).__name__}"
        )
    if kinds[0] is tuple or expected == actual:
        return Finding()
    return Finding(
        f"{actual!r:.80} for the baseline's {expected!r:.80}", in_values=True
    )


def zeros_would_pass(
    expected: Any, found: Finding, rule: Rule, referee: Callable[[], Opinion]
) -> bool:
    if not isinstance(expected, torch.Tensor):
        return expected is None or expected in (0, "", [], (), {})
    ask = referee if found.refereed else lambda: ""
    return not compare_tensors(expected, torch.zeros_like(expected), rule, ask).problem


def compare_part(
    expected: Table, actual: Table, rule: Rule, referee: Callable[[str, Any], Opinion]
) -> Verdict:
    if expected.keys() != actual.keys():
        sides = {"lacks": [k for k in expected if k not in actual]}
        sides["adds"] = [k for k in actual if k not in expected]
        told = [
            f"{verb} {', '.join(k[:4])}{', ...' * (len(k) > 4)}"
            for verb, k in sides.items()
            if k
        ]
        path = next(k for side in sides.values() for k in side)
        path = "output" if path.startswith("output") else path
        return Verdict(
            "fail",
            f"beside the baseline, it {' and '.join(told)}",
            metrics={"path": path},
        )
    expected, actual = floats_as_tensors(expected, actual, rule), floats_as_tensors(
        actual, expected, rule
    )
    findings = {
        path: compare_leaves(
            expected[path], actual[path], rule, partial(referee, path, expected[path])
        )
        for path in expected
    }
    verdict = Verdict(
        metrics={
            "max_error": max((f.max_error for f in findings.values()), default=0.0)
        }
    )
    errors = {
        k: f.float64_error for k, f in findings.items() if f.float64_error is not None
    }
    if errors:
        verdict.metrics["float64_error"] = max(errors.values())
    tensors = [
        path for path, leaf in expected.items() if isinstance(leaf, torch.Tensor)
    ]
    if wrong := [path for path, found in findings.items() if found.problem]:
        path = min(wrong, key=lambda path: findings[path].in_values)
        more = f" (and {len(wrong) - 1} more)" if len(wrong) > 1 else ""
        verdict.status, verdict.reason = (
            "fail",
            f"{path}{more}: {findings[path].problem}",
        )
        verdict.in_values, verdict.metrics["path"] = findings[path].in_values, path
        verdict.wrong = wrong
        if not verdict.in_values:
            del verdict.metrics["max_error"]
    elif all(
        zeros_would_pass(
            expected[path], findings[path], rule, partial(referee, path, expected[path])
        )
        for path in tensors or expected
    ):
        verdict.status, verdict.reason = "inconclusive", "zeros would have passed too"
    elif lost := [path for path, error in errors.items() if error > MOSTLY_ERROR]:
        verdict.status = "inconclusive"
        verdict.reason = f"{lost[0]} is mostly error: {errors[lost[0]]:.0%} off float64"
    elif wide := [path for path in findings if findings[path].excused > MOST_EXCUSED]:
        verdict.status = "inconclusive"
        verdict.reason = f"{wide[0]} differs by {findings[wide[0]].excused:.0%}, but rounding alone moves it about as much"
    if findings:
        largest = max(tensors or findings, key=lambda path: findings[path].max_error)
        if tolerance := findings[verdict.metrics.setdefault("path", largest)].tolerance:
            verdict.metrics["rtol"], verdict.metrics["atol"] = tolerance
    return verdict
