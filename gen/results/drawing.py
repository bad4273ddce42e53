"""What all charts share."""

import json
import math
from typing import Any

import altair as alt
import vl_convert

from ..runtime.core.results import Record
from ..runtime.core.scope import Scope
from ..runtime.script.report import format_pairs, subject_of

MOST_BARS = 60
MOST_PLACES = 12
TIME_LABEL = (
    "datum.value >= 1 ? format(datum.value, '~g') + ' s'"
    " : replace(format(datum.value, '~s'), /([a-zµ])/, ' $1') + 's'"
)
VERDICTS = {"faster": "#1a7f37", "slower": "#cf222e", "same": "#57606a", "unclear": "#bf8700"}


def chart_of(rows: list[Scope]) -> Any:
    """Users' text is only ever a value in these rows, never a field or an expression."""
    return alt.Chart({"values": rows}, width=480)


def to_svg(chart: Any) -> str:
    # A browser's font may be wider than the one that was measured.
    styled = chart.configure(padding={"left": 24, "right": 12, "top": 8, "bottom": 4})
    styled = styled.configure_axis(labelLimit=420, labelSeparation=12, titlePadding=10)
    styled = styled.configure_legend(labelLimit=260, orient="bottom", columns=4, columnPadding=24)
    return vl_convert.vegalite_to_svg(styled.to_dict(validate=False))


def varied_names(records: list[Record]) -> list[str]:
    names = dict.fromkeys(name for record in records for name in record["case"])
    return [name for name in names if len({json.dumps(r["case"].get(name)) for r in records}) > 1]


def series_of(record: Record, names: list[str]) -> str:
    case = format_pairs({name: record["case"].get(name) for name in names})
    return " ".join(
        filter(None, [subject_of(record), case, record["run"] and f"({record['run']})"])
    )


def evenly(items: list[Any], most: int) -> list[Any]:
    return items[:: math.ceil(len(items) / most) or 1]
