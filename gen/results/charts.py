"""Charts of one spec's results, as SVG that needs no script and no network."""

import math
from collections.abc import Iterator
from typing import Any

import altair as alt

from ..runtime.core.results import Record, Status
from ..runtime.core.scope import Scope
from .drawing import (
    MOST_BARS,
    MOST_PLACES,
    TIME_LABEL,
    VERDICTS,
    chart_of,
    evenly,
    series_of,
    to_svg,
    varied_names,
)
from .explain_charts import EXPLAINING
from .reading import metrics_of, run_device_of
from .serving_charts import latency_chart, trade_off_charts

MOST_POINTS = 500


def speedup_chart(records: list[Record]) -> Any:
    names, rows = varied_names(records), list[Scope]()
    for record in records:
        found = metrics_of(record)
        if "speedup" in found:
            label = series_of(record, names)
            if not found.get("checked"):
                label += ", unchecked"
            bounds = {
                "low": found.get("speedup_low") or found["speedup"],
                "high": found.get("speedup_high") or found["speedup"],
            }
            rows.append(
                {"label": label, "speedup": found["speedup"], "verdict": found.get("verdict")}
                | bounds
            )
    if not 0 < len(rows) <= MOST_BARS:
        return None
    ends = [1, *(row[key] for row in rows for key in ("low", "high"))]
    scale = alt.Scale(type="log", domain=[min(ends) / 1.1, max(ends) * 1.1], nice=False)
    title = "speed-up over the baseline, with its 95% interval"
    colour = alt.Color(
        "verdict:N",
        title=None,
        scale=alt.Scale(domain=list(VERDICTS), range=list(VERDICTS.values())),
    )
    base = chart_of(rows).encode(y=alt.Y("label:N", sort=None, title=None), color=colour)
    points = base.mark_point(filled=True, size=40, opacity=1).encode(
        x=alt.X("speedup:Q", scale=scale, title=title)
    )
    level = chart_of([{"one": 1}]).mark_rule(strokeDash=[4, 4]).encode(x="one:Q")
    return points + base.mark_rule(strokeWidth=2).encode(x="low:Q", x2="high:Q") + level


def thinned(rows: list[Scope]) -> list[Scope]:
    """Whole lines, evenly picked, up to what can be told apart."""
    lines: dict[str, dict[str, list[Scope]]] = {}
    for row in rows:
        lines.setdefault(row["variant"], {}).setdefault(row["line"], []).append(row)
    kept = [line for own in lines.values() for line in evenly(list(own.values()), MOST_PLACES)]
    return [row for line in kept for row in evenly(sorted(line, key=lambda r: r["x"]), MOST_BARS)]


def sweep_chart(records: list[Record], name: str) -> Any:
    timed = [
        r for r in records if r["status"] == Status.PASS and metrics_of(r).get("seconds", 0) > 0
    ]
    values: list[Any] = [record["case"].get(name) for record in timed]
    if not values or not all(type(value) in (int, float) for value in values):
        return None
    others = [other for other in varied_names(records) if other != name]
    rows = [
        {
            "x": value,
            "seconds": metrics_of(r)["seconds"],
            "variant": series_of(r, []),
            "line": series_of(r, others),
        }
        for value, r in zip(values, timed, strict=True)
    ]
    # Without two points on one line, there is nothing to follow.
    if len({(row["line"], row["x"]) for row in rows}) == len({row["line"] for row in rows}):
        return None
    rows = thinned(rows)
    is_wide = min(values) > 0 and max(values) >= 8 * min(values)
    return (
        chart_of(rows)
        .mark_line(point=True)
        .encode(
            x=alt.X(
                "x:Q", title=name, scale=alt.Scale(type="log" if is_wide else "linear", zero=False)
            ),
            y=alt.Y(
                "seconds:Q",
                title="time of a call",
                scale=alt.Scale(type="log"),
                axis=alt.Axis(labelExpr=TIME_LABEL),
            ),
            color=alt.Color("variant:N", title=None, sort=None),
            detail="line:N",
        )
    )


def loss_chart(records: list[Record]) -> Any:
    names, rows = varied_names(records), list[Scope]()
    for record in records:
        losses = metrics_of(record).get("losses", [])
        stride = max(1, math.ceil(len(losses) / MOST_POINTS))
        kept = [
            (i, loss)
            for i, loss in enumerate(losses)
            if i % stride == 0 and isinstance(loss, (int, float))
        ]
        rows += [
            {"step": i + 1, "loss": loss, "variant": series_of(record, names)} for i, loss in kept
        ]
    if not rows:
        return None
    kind: Any = "log" if min(row["loss"] for row in rows) > 0 else "linear"
    return (
        chart_of(rows)
        .mark_line(opacity=0.8, point=len(rows) < 100)
        .encode(
            x=alt.X("step:Q", axis=alt.Axis(tickMinStep=1)),
            y=alt.Y("loss:Q", scale=alt.Scale(type=kind)),
            color=alt.Color("variant:N", title=None, sort=None),
        )
    )


def charts_for(records: list[Record]) -> Iterator[tuple[str, str]]:
    """Each chart's caption and SVG."""
    groups: dict[tuple[str, str, str], list[Record]] = {}
    for record in records:
        device = run_device_of(record)
        groups.setdefault((record["check"], record["part"], device), []).append(record)
    yield from ((caption, to_svg(chart)) for caption, chart in trade_off_charts(records).items())
    for (check, part, device), group in groups.items():
        charts = {}
        if check == "timing":
            charts[f"Speed-ups of {part}"] = speedup_chart(group)
            charts |= {
                f"Time of {part} over {name}": sweep_chart(group, name)
                for name in varied_names(group)
            }
        elif check == "loss_curve":
            charts["Loss"] = loss_chart(group)
        elif check == "latency":
            charts["Latency"] = latency_chart(group)
        elif check == "explain":
            title, draw = EXPLAINING[part]
            names = varied_names(group)
            charts = {f"{title} {series_of(r, names)}": draw(r) for r in group[:MOST_PLACES]}
        yield from (
            (f"{caption} on {device}", to_svg(chart))
            for caption, chart in charts.items()
            if chart is not None
        )
