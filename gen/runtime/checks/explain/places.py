"""What was found, as it is stored and told. Needs no torch."""

from typing import TypedDict

from ...core.results import Result, Status

MOST_SHOWN = 8
THE_OPTIMIZER = "the optimizer"  # As the kind of a place that is in no module.
THE_MODEL = "the model as a whole"


class Place(TypedDict, total=False):
    where: str
    kind: str  # The module's class.
    line: str
    source: str
    span: str  # Of several lines, where no one of them was shown to make the error.
    lines: list[str]  # Those, each with its source.
    unseen: bool  # Whether part of the work there was done outside of torch.
    operator: str
    backward: bool
    error: float
    told: str
    seconds: float
    baseline_seconds: float
    difference: float
    low: float
    high: float
    calls: dict[str, float]


class ExplainMetrics(TypedDict, total=False):
    where: str
    line: str
    operator: str
    places: list[Place]
    errors: list[tuple[str, float]]
    stage: str
    share: float
    difference: float
    unaccounted: float
    causes: list[str]
    told: list[str]


def name_of_place(place: Place) -> str:
    if not place["where"] and "span" in place:
        return place["span"]
    if not place["where"]:
        unnamed = (
            place["kind"] if place.get("kind") in (THE_OPTIMIZER, THE_MODEL) else place["operator"]
        )
        return f"`{place['line']}`" if place["line"] else unnamed or "the call"
    return f"{place['where']} ({place['kind']})" if place.get("kind") else place["where"]


def quoted_line(place: Place) -> list[str]:
    own = [f"{place['source']}: {place['line']}"] if place["line"] else []
    return [f"  {line}" for line in place.get("lines", own)]


def answer(
    result: Result, sentence: str, places: list[Place], doubt: str | None, details: list[str]
) -> ExplainMetrics:
    """Completes the result. A doubt makes it a guess."""
    first = places[0] if places else Place(where="", line="", operator="")
    result.metrics = found = ExplainMetrics(
        where=first["where"],
        line=first["line"],
        operator=first["operator"],
        places=places,
        told=details,
    )
    result.summary, result.details = sentence, details
    if doubt:
        result.mark(Status.INCONCLUSIVE, f"a guess: {doubt}")
    return found
