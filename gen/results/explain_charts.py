"""Charts of what `explain` found."""

import math
from typing import Any

import altair as alt

from ..runtime.checks.explain.places import name_of_place
from ..runtime.core.results import Record
from .drawing import (
    MOST_PLACES,
    VERDICTS,
    chart_of,
)
from .reading import metrics_of


def error_chart(record: Record) -> Any:
    """An error of zero has no place on a log scale, and is drawn at the bottom."""
    errors = [
        pair for pair in metrics_of(record).get("errors", []) if math.isfinite(float(pair[1]))
    ]
    if not any(error for _, error in errors):
        return None
    least = min(error for _, error in errors if error) / 10
    named = {place["where"] for place in metrics_of(record).get("places", [])[:1]}
    rows = [
        {"index": index, "place": label, "error": error or least}
        | {"is_named": label.removesuffix(", backward") in named}
        for index, (label, error) in enumerate(errors)
    ]
    base = chart_of(rows).encode(
        x=alt.X(
            "index:Q",
            title="modules or lines, in the order that they ran",
            axis=alt.Axis(labels=False, ticks=False, grid=False),
        ),
        y=alt.Y(
            "error:Q",
            title="relative error (none: at the bottom)",
            scale=alt.Scale(type="log"),
            axis=alt.Axis(format=".0e"),
        ),
    )
    first = base.transform_filter("datum.is_named").encode(text="place:N")
    marks = first.mark_point(filled=True, size=80, color=VERDICTS["slower"])
    return base.mark_line(point=len(rows) < 60) + marks + first.mark_text(dy=-12)


def place_chart(record: Record) -> Any:
    rows = [
        {"place": f"{name_of_place(place):.60}", "ms": 1e3 * place["difference"]}
        | {"low": 1e3 * place.get("low", place["difference"])}
        | {"high": 1e3 * place.get("high", place["difference"])}
        | {"verdict": "slower" if place["difference"] > 0 else "faster"}
        for place in metrics_of(record).get("places", [])[:MOST_PLACES]
        if "difference" in place
    ]
    if not rows:
        return None
    base = chart_of(rows).encode(y=alt.Y("place:N", sort=None, title=None))
    scale = alt.Scale(domain=list(VERDICTS), range=list(VERDICTS.values()))
    bars = base.mark_bar(opacity=0.7).encode(
        x=alt.X("ms:Q", title="milliseconds more than the baseline, with the 95% interval"),
        color=alt.Color("verdict:N", scale=scale, legend=None),
    )
    return bars + base.mark_rule().encode(x="low:Q", x2="high:Q")


EXPLAINING = {
    "difference": ("Error along the layers of", error_chart),
    "time": ("Difference in time, by place, of", place_chart),
}
