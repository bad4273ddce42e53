"""The HTML report: one file that works offline."""

from collections.abc import Sequence

import jinja2

from ..files import read_template
from ..runtime.core.results import Record, Status
from .exports import (
    COLUMNS,
    all_records,
    answers_of,
    cells_of,
    environment_lines,
    failures_first,
    sweep_lines,
    tally,
)
from .reading import Results, explanation_of, label_of
from .side_by_side import side_by_side
from .stress_matrix import counterexamples, stress_matrix


def to_html(runs: Sequence[Results]) -> bytes:
    from .charts import charts_for  # Altair takes a second to load.

    records = all_records(runs)
    specs: dict[str, list[Record]] = {}
    for record in records:
        specs.setdefault(record["spec"], []).append(record)
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(read_template),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.globals |= {
        "cells_of": cells_of,
        "charts_for": charts_for,
        "side_by_side": side_by_side,
        "stress_matrix": stress_matrix,
        "counterexamples": counterexamples,
        "sweep_lines": sweep_lines,
        "tally": tally,
        "label_of": label_of,
        "explanation_of": explanation_of,
        "columns": COLUMNS,
    }
    page = environment.get_template("page.html.j2").render(
        records=records,
        conclusions=[run.conclusion for run in runs],
        environments=environment_lines(runs),
        problems=[
            r
            for r in failures_first(records)
            if r["status"] in (Status.FAIL, Status.ERROR, Status.INCONCLUSIVE)
        ],
        specs=specs,
        statuses=[str(status) for status in Status],
        answers=answers_of(records),
    )
    return page.encode(errors="replace")
