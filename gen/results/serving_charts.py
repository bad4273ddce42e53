"""Charts of latency, and of quality against speed."""

from typing import Any

import altair as alt

from ..runtime.core.results import Record
from ..runtime.core.scope import Scope
from .drawing import (
    MOST_BARS,
    MOST_PLACES,
    TIME_LABEL,
    chart_of,
    evenly,
    series_of,
    varied_names,
)


def colours(records: list[Record]) -> Any:
    """The same for a variant in each chart, though one leaves the baseline out."""
    names = varied_names(records)
    timed = [
        series_of(r, names) for r in records if r["check"] in ("latency", "timing", "generation")
    ]
    return alt.Color(
        "variant:N", title=None, scale=alt.Scale(domain=list(dict.fromkeys(timed))[:MOST_BARS])
    )


def latency_chart(records: list[Record]) -> Any:
    names, rows = varied_names(records), list[Scope]()
    for record in records[:MOST_PLACES]:
        times = sorted(t for t in record.get("samples", []) if isinstance(t, float) and t > 0)
        ranks = {*evenly(list(range(len(times))), MOST_BARS), *range(len(times))[-10:]}
        rows += [
            {
                "seconds": times[rank],
                "share": 1 - rank / len(times),
                "variant": series_of(record, names),
            }
            for rank in sorted(ranks)
        ]
    if not rows:
        return None
    return (
        chart_of(rows)
        .mark_line()
        .encode(
            x=alt.X(
                "seconds:Q",
                title="latency",
                scale=alt.Scale(type="log", nice=False),
                axis=alt.Axis(labelExpr=TIME_LABEL),
            ),
            y=alt.Y(
                "share:Q",
                title="requests that took as long or longer",
                scale=alt.Scale(type="log"),
                axis=alt.Axis(format="~%"),
            ),
            color=colours(records),
        )
    )


def speed_of(record: Record) -> float | None:
    found: Scope = dict(record["metrics"])
    ratio = found.get("p50_ratio")
    return 1 / ratio if ratio else found.get("speedup") or found.get("tokens_per_second_speedup")


def trade_off_charts(records: list[Record]) -> dict[str, Any]:
    """For each metric of quality, against the speed-up."""
    names, points = varied_names(records), dict[str, list[Scope]]()
    speeds = {series_of(r, names): speed for r in records if (speed := speed_of(r))}
    for record in records:
        for name, score in record["metrics"].items():
            if isinstance(score, dict) and (label := series_of(record, names)) in speeds:
                if all(isinstance(score.get(k), (int, float)) for k in ("mean", "min", "max")):
                    points.setdefault(name, []).append(
                        {"variant": label, "speedup": speeds[label]} | score
                    )
    charts = {}
    for name, rows in points.items():
        ends = [1, *(row["speedup"] for row in rows)]
        scale = alt.Scale(type="log", domain=[min(ends) / 1.3, max(ends) * 1.3], nice=False)
        base = chart_of(rows[:MOST_BARS]).encode(
            x=alt.X("speedup:Q", scale=scale, title="speed-up over the baseline"),
            color=colours(records),
        )
        title = f"{name}: the mean, and the range over items"
        means = base.mark_point(filled=True, size=70, opacity=1).encode(
            y=alt.Y("mean:Q", scale=alt.Scale(zero=False), title=title)
        )
        level = chart_of([{"one": 1}]).mark_rule(strokeDash=[4, 4]).encode(x="one:Q")
        charts[f"Quality against speed: {name}"] = (
            means + base.mark_rule().encode(y="min:Q", y2="max:Q") + level
        )
    return charts
