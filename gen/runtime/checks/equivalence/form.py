"""What even a lossy variant must keep: a NaN or a wrong shape is no loss of precision."""

import torch

from ...core.results import Coverage, Status
from ...judge.elements import Elements
from ...judge.evidence import Rule
from ...judge.verdict import Verdict, as_tensors, is_far_from
from ...values.trees import Leaves
from .observation import Observation
from .pairing import is_replaced


def problem_in_form(expected: object, actual: object, rule: Rule) -> str | None:
    expected, actual = as_tensors(expected, actual, rule)
    if not isinstance(expected, torch.Tensor):
        return None
    if not isinstance(actual, torch.Tensor) or actual.shape != expected.shape:
        found = f"shape {tuple(actual.shape)}" if torch.is_tensor(actual) else "no tensor"
        return f"{found} for {rule.against}'s shape {tuple(expected.shape)}"
    pair = Elements(expected, actual)
    lost = ((b.isfinite() & ~v.isfinite()).byte() for b, v in pair.chunks(finite=False))
    told = pair.describe(lost, rule.against)
    return told and f"in NaN or infinity, {told}"


def form_verdict(part: str, first: Observation, seen: Observation, rule: Rule) -> Verdict | None:
    problems: Leaves = {}
    if part == "output":
        for path, expected in first.values[part].items():
            problems[path] = problem_in_form(expected, seen.values[part].get(path), rule)
    elif part == "inputs":
        for path in sorted(first.changed[part] ^ seen.changed[part]):
            who = "it" if path in seen.changed[part] else rule.against
            if not is_replaced(path, first, seen):
                problems[path] = f"{who} alone changes this input"
    elif part == "state":
        # A quantised model has other weights, so only names that both have can be held together.
        both = first.values[part].keys() & seen.values[part].keys()
        for path in sorted(first.changed[part] & both):
            problem = problem_in_form(first.values[part][path], seen.values[part][path], rule)
            is_left = path not in seen.changed[part]
            problems[path] = f"{rule.against} alone changes this" if is_left else problem
    verdict = Verdict(covered=Coverage(list(problems), trials=1))
    verdict.wrong = [path for path in problems if problems[path]]
    for path in verdict.wrong[:1]:
        verdict.mark(Status.FAIL, f"{path}: {problems[path]}").metrics["path"] = path
    for path in problems if part == "state" and not verdict.wrong else ():
        if is_far_from(*({path: side.values[part][path]} for side in (first, seen))):
            told = (
                f"{path} differs by more than rounding, and no assertion judges a variant's state"
            )
            return verdict.mark(Status.INCONCLUSIVE, told)
    return verdict if problems else None
