"""Charts of one spec's results, as SVG that needs no script and no network."""

import json
import math
from collections.abc import Iterator
from typing import Any

import altair as alt
import vl_convert

from ..runtime.checks.explain.places import name_of_place
from ..runtime.core.results import Record, Status
from ..runtime.core.scope import Scope
from ..runtime.script.report import format_pairs, subject_of
from .reading import metrics_of, run_device_of

MOST_BARS = 60
MOST_PLACES = 12
MOST_POINTS = 500
TIME_LABEL = (
    "datum.value >= 1 ? format(datum.value, '~g') + ' s'"
    " : replace(format(datum.value, '~s'), /([a-zµ])/, ' $1') + 's'"
)
VERDICTS = {"faster": "#1a7f37", "slower": "#cf222e", "same": "#57606a", "unclear": "#bf8700"}


def chart_of(rows: list[Scope]) -> Any:
    """Users' text is only ever a value in these rows, never a field or an expression."""
    return alt.Chart({"values": rows}, width=560)


def to_svg(chart: Any) -> str:
    styled = chart.configure_axis(labelLimit=420).configure_legend(labelLimit=260)
    return vl_convert.vegalite_to_svg(styled.to_dict(validate=False))


def varied_names(records: list[Record]) -> list[str]:
    names = dict.fromkeys(name for record in records for name in record["case"])
    return [name for name in names if len({json.dumps(r["case"].get(name)) for r in records}) > 1]


def series_of(record: Record, names: list[str]) -> str:
    case = format_pairs({name: record["case"].get(name) for name in names})
    return " ".join(
        filter(None, [subject_of(record), case, record["run"] and f"({record['run']})"])
    )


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


def evenly(items: list[Any], most: int) -> list[Any]:
    return items[:: math.ceil(len(items) / most) or 1]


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
            color=alt.Color("variant:N", title=None, sort=None),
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
            color=alt.Color("variant:N", title=None, sort=None),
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


EXPLAINING = {
    "difference": ("Error along the layers of", error_chart),
    "time": ("Difference in time, by place, of", place_chart),
}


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
