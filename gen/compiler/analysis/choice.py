"""Reading `choose`."""

from typing import Any

from ..errors import did_you_mean
from .checks import check_schemas, metrics_given
from .expressions import Reader
from .model import Options

SCORE_FIELDS = ("mean", "low", "high", "min", "max", "change")


def read_choice(
    reader: Reader, given: dict[str, Any], checks: dict[str, Options]
) -> dict[str, str]:
    if len(given) > 1:
        reader.document.report(("choose",), "give `minimize` or `maximize`, not both", at_key=True)
    for key, goal in given.items():
        kind, _, rest = goal.partition(".")
        metric, _, field = rest.partition(".")
        if kind not in checks:
            help = f"write check.metric, as in latency.p99; it has {', '.join(checks)}"
            reader.document.report(("choose", key), f"the spec has no check `{kind}`", help)
            continue
        known, schema = metrics_given(kind, checks[kind]), check_schemas()[kind]
        is_score = metric not in schema["x-metrics"] or metric in schema.get("x-scores", ())
        if metric not in known:
            help = did_you_mean(metric, known)
            reader.document.report(("choose", key), f"`{kind}` has no metric `{metric}`", help)
        elif field and not (is_score and field in SCORE_FIELDS):
            help = did_you_mean(field, SCORE_FIELDS) if is_score else f"write {kind}.{metric}"
            reader.document.report(("choose", key), f"`{metric}` has no `{field}`", help)
    return given
