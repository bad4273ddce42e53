"""The equivalence check."""

import contextlib
from collections.abc import Iterator

from ..core.lineup import Lineup
from ..core.results import Result
from ..core.scope import FAILURES, Refusal, Skip, evaluate, wanted
from .comparison import Verdict
from .judge import Judge
from .observation import Observation
from .reference import Reference

GRAVITY = ["pass", "skipped", "inconclusive", "error", "fail"]


def wants_gradients(lineup: Lineup) -> bool:
    checks = lineup.scenario["checks"]
    default = any("backward" in p for p in checks.get("timing", {}).get("phases", []))
    choice = checks["equivalence"].get("gradients", default)
    try:
        return bool(
            evaluate(choice, lineup.scope(lineup.baseline))
            if callable(choice)
            else choice
        )
    except FAILURES:
        return True  # Whatever raised here raises again where it can be reported.


def usual_trials(lineup: Lineup) -> int:
    """Second inputs expose a cached result, unless a model was built from the first."""
    makers = [lineup.scenario.get("model")]
    for name in lineup.variants:
        with contextlib.suppress(*FAILURES):
            makers += map(lineup.session.variant(name).get, ("model", "weights"))
    taken = {name for make in makers if callable(make) for name in wanted(make)}
    return (
        1 if lineup.scenario.get("trains") or taken & lineup.draw().inputs.keys() else 2
    )


def needs_priming(lineup: Lineup, name: str) -> bool:
    with contextlib.suppress(*FAILURES):
        sides = map(lineup.prepared, (name, lineup.baseline))
        return any(side.forgets_at_start() for side in sides)
    return False


def look_at_variant(name: str, reference: Reference) -> Observation:
    return reference.look_at(reference.lineup.prepared(name))


def compare_once(name: str, reference: Reference) -> dict[str, Verdict]:
    lineup = reference.lineup
    prepared, options = lineup.prepared(name), lineup.options("equivalence", name)
    look = lineup.features.get("look_at_variant", look_at_variant)
    seen = reference.observed() if name == lineup.baseline else look(name, reference)
    try:
        reference.observed()
    except FAILURES as error:
        status = "skipped" if isinstance(error, Skip) else "inconclusive"
        part = "gradients" if reference.with_backward else "output"
        return {
            part: Verdict(status, f"the baseline, {lineup.baseline}, gave no {part}")
        }
    verdicts = {
        part: Judge(reference, prepared, part, options).verdict(seen)
        for part in seen.values
    }
    return {part: verdict for part, verdict in verdicts.items() if verdict}


def compare(name: str, reference: Reference) -> dict[str, Verdict]:
    how = reference.lineup.features.get("compare_training", compare_once)
    verdicts: dict[str, Verdict] = how(name, reference)
    return verdicts


def compare_variant(lineup: Lineup, name: str) -> dict[str, Verdict]:
    """The gravest verdict on each part, over all trials."""
    worst: dict[str, Verdict] = {}

    def gravity(verdict: Verdict) -> tuple[int, float]:
        # Of failures the first counts, so that "in trial 2" means that trial 1 passed.
        error = verdict.metrics.get("max_error", 0) if verdict.status == "pass" else 0
        return GRAVITY.index(verdict.status), error

    # Outputs are compared in each grad mode that is timed, as they can differ by it.
    for with_backward in [False, True][: 1 + wants_gradients(lineup)]:
        found: list[tuple[str, Verdict]] = []
        try:
            options = lineup.options("equivalence", name)
            trials = options.get("trials", usual_trials(lineup))
            if trials < 1:
                raise Refusal(f"trials must be at least 1, not {trials}")
            for trial in range(trials):
                is_primed = trial > 0 and needs_priming(lineup, name)
                reference = Reference(lineup, trial, with_backward, is_primed)
                for part, verdict in compare(name, reference).items():
                    verdict.metrics |= {"trial": trial + 1} if trial else {}
                    if trial and verdict.reason:
                        verdict.reason = f"in trial {trial + 1}, {verdict.reason}"
                    found.append((part, verdict))
        except FAILURES as error:
            blamed = Result(name, "", "").blame(error)
            part = "gradients" if with_backward else "output"
            found.append((part, Verdict(blamed.status, blamed.reason)))
        for part, verdict in found:
            worst[part] = max(worst.get(part, verdict), verdict, key=gravity)
    if not worst:
        worst["output"] = Verdict(
            "inconclusive", "neither side returned or changed anything"
        )
    return worst


def to_result(lineup: Lineup, name: str, part: str, verdict: Verdict) -> Result:
    def fill(result: Result) -> None:
        result.status, result.reason, result.metrics = (
            verdict.status,
            verdict.reason,
            verdict.metrics,
        )
        labels = {
            "max_error": "max error {:.3g}",
            "float64_error": "{:.2g} off float64",
        }
        shown = [
            text.format(result.metrics[k])
            for k, text in labels.items()
            if k in result.metrics
        ]
        result.summary = ", ".join(shown)

    if verdict.status in ("error", "skipped"):
        return Result(name, "equivalence", part, verdict.status, verdict.reason)
    result = lineup.attempt(name, "equivalence", part, fill)
    result.settings.pop("grad", None)
    return result


def check_equivalence(lineup: Lineup) -> Iterator[Result]:
    def recheck(name: str) -> str | None:
        verdicts = compare(name, Reference(lineup, 0, False)).values()
        return next((v.reason for v in verdicts if v.status == "fail"), None)

    lineup.recheck = recheck
    for name in lineup.variants:
        verdicts = compare_variant(lineup, name)
        results = [to_result(lineup, name, *item) for item in verdicts.items()]
        lineup.equivalence[name] = {result.part: result.status for result in results}
        if name == lineup.baseline and len(lineup.scenario["variants"]) > 1:
            own = (
                lineup.scenario["variants"][name]
                .get("checks", {})
                .get("equivalence", {})
            )
            if not (lineup.scenario["checks"]["equivalence"] | own).get("assert"):
                results = [result for result in results if result.status == "error"]
        yield from results
