"""Telling where a difference in time lies."""

import collections
import math

from ...core.results import Result
from ...core.scope import Scope
from ...script.report import format_seconds
from ..timing.ratios import SURE
from .places import MOST_SHOWN, Place, answer, name_of_place, quoted_line
from .slowness import CAUSE, Slowness

SMALLEST_SHARE = 0.03  # Of a place that is listed.


def signed_seconds(seconds: float) -> str:
    return ("-" if seconds < 0 else "+") + format_seconds(abs(seconds))


def row_of(place: Place) -> str:
    row = f"{name_of_place(place)}: {signed_seconds(place['difference'])}"
    if "low" in place:
        row += f" [{signed_seconds(place['low'])}, {signed_seconds(place['high'])}]"
    counts = list(place["calls"].items())[:3]
    words = [f"{abs(n):g} {'more' if n > 0 else 'fewer'} {name}" for name, n in counts]
    return ", ".join(filter(None, [row, *words, place["told"]]))


def wider_causes(slowness: Slowness) -> list[str]:
    """Those that lie in no one place."""
    differences, whole = slowness.differences(), slowness.whole
    by_class: dict[str, list[float]] = collections.defaultdict(list)
    for key in differences.keys() & slowness.regions.shared:
        by_class[slowness.variant.classes[key]].append(differences[key].mean)
    found = [
        f"all {len(means)} {kind} together: {signed_seconds(sum(means))}"
        for kind, means in by_class.items()
        if max(mean / whole for mean in means) < CAUSE < sum(means) / whole
    ]
    found += [f"over all: {cause}" for cause in slowness.causes(list(differences), whole)]
    graph: Scope = getattr(slowness.variant.prepared.backend, "graph", dict)() or {}
    return found + [
        f"graph break: {why:.200}" for why in graph.get("break_reasons", [])[:MOST_SHOWN]
    ]


def report_slowness(result: Result, slowness: Slowness) -> None:
    whole, differences = slowness.whole, slowness.differences()
    doubt: str | None = "a backend's work has no modules or lines, so this is by operator"
    if slowness.is_opaque:
        places, outside = slowness.operator_places(), "in compiled code, or between operators"
        accounted = sum(place["difference"] for place in places)
    else:
        first, *others = differences.items()
        sure = [item for item in others if math.prod(item[1].interval(SURE)) > 0]
        places, outside = [slowness.place(*item) for item in (first, *sure)], "not accounted for"
        accounted = sum(found.mean for found in differences.values())
        doubt = slowness.doubt_in(first[1].mean, whole, accounted)
    places[1:] = [p for p in places[1:] if abs(p["difference"] / whole) >= SMALLEST_SHARE]
    details, causes = [row_of(place) for place in places[:MOST_SHOWN]], wider_causes(slowness)
    rest = accounted - sum(place["difference"] for place in places[:MOST_SHOWN])
    details.append(
        f"elsewhere: {signed_seconds(rest)}; {outside}: {signed_seconds(whole - accounted)}"
    )
    share, sentence = 0.0, signed_seconds(whole)
    if places:
        share, details[1:1] = places[0]["difference"] / whole, quoted_line(places[0])
        sentence = f"{share:.0%} of {sentence} lies in {name_of_place(places[0])}"
    found = answer(result, sentence, places, doubt, details + causes)
    found["share"], found["causes"] = share, causes
    found["difference"], found["unaccounted"] = whole, whole - accounted
