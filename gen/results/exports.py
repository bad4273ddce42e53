"""Results as Markdown, CSV, JUnit XML and github-action-benchmark's JSON."""

import collections
import csv
import io
import json
import re
import textwrap
from collections.abc import Sequence
from typing import Any, cast
from xml.etree import ElementTree

from ..runtime.core.results import Record, Status, is_score
from ..runtime.script.closing_table import ClosingTable
from ..runtime.script.report import format_pairs, subject_of
from ..runtime.script.summary import SweepSummary
from .reading import (
    Results,
    device_of,
    explanation_of,
    headline_of,
    label_of,
    metrics_of,
    place_of,
    spec_of,
)
from .side_by_side import side_by_side
from .stress_matrix import counterexamples, stress_matrix

GRAVITY = (
    Status.FAIL,
    Status.ERROR,
    Status.INCONCLUSIVE,
    Status.XFAIL,
    Status.SKIPPED,
    Status.PASS,
)
COLUMNS = ("spec", "case", "device", "variant", "check", "status", "result", "reason")


def all_records(runs: Sequence[Results]) -> list[Record]:
    """Each with `run`: its file's name, if another file has the same spec."""
    holders = collections.Counter(name for run in runs for name in {r["spec"] for r in run.records})
    stems = [run.path.stem for run in runs]
    names = stems if len(set(stems)) == len(stems) else [str(run.path) for run in runs]
    return [
        record | {"run": name if holders[record["spec"]] > 1 else ""}
        for name, run in zip(names, runs, strict=True)
        for record in run.records
    ]


def failures_first(records: list[Record]) -> list[Record]:
    return sorted(records, key=lambda record: GRAVITY.index(record["status"]))


def tally(records: list[Record]) -> str:
    counts = collections.Counter(record["status"] for record in failures_first(records))
    return ", ".join(f"{count} {status}" for status, count in counts.items()) or "no results"


def cells_of(record: Record) -> list[str]:
    named = [
        spec_of(record),
        format_pairs(record["case"]),
        device_of(record),
        subject_of(record),
        place_of(record),
    ]
    return [*named, record["status"], record.get("summary", ""), record["reason"] or ""]


def environment_lines(runs: Sequence[Results]) -> list[str]:
    lines = []
    for run in runs:
        for name, found in (run.environments or {"": run.environment}).items():
            keys = ("torch", "python", "cpu", "threads", "gpus")
            facts = [f"{key} {found[key]}" for key in keys if found.get(key)]
            facts += filter(None, [format_pairs(found.get("given_variables", {}))])
            facts += map(" from ".join, found.get("modules", {}).items())
            if found.get("mixed_hardware"):
                facts.append("and other hardware")
            source = f"{run.path.name}, {name}" if name else run.path.name
            lines.append(f"{source}: {', '.join(facts)}")
    return lines


def sweep_lines(records: list[Record]) -> list[str]:
    """The summary of each spec's sweep."""
    summaries: dict[str, SweepSummary] = collections.defaultdict(SweepSummary)
    for record in records:
        if "p_value" in metrics_of(record) or "speedup" not in metrics_of(record):
            summaries[spec_of(record)].add(record)
    return [
        f"{spec}: {line.removeprefix('- ')}"
        for spec, summary in summaries.items()
        for line in summary.lines()[1:]
    ]


def answers_of(records: list[Record]) -> dict[str, ClosingTable]:
    """The closing table of each spec that has one."""
    answers: dict[str, ClosingTable] = collections.defaultdict(ClosingTable)
    for record in records:
        answers[spec_of(record)].add(record)
    return {spec: answer for spec, answer in answers.items() if answer.rows()}


def to_markdown(runs: Sequence[Results]) -> bytes:
    def text(value: str) -> str:
        escaped = re.sub(r"[\\`*\[\]<>|&~$@#!]|(?<![^\W_])_|_(?![^\W_])|:(?=//)", r"\\\g<0>", value)
        return "<br>".join(escaped.splitlines())

    def table(head: Sequence[str], rows: list[list[str]]) -> list[str]:
        cells = [map(text, head), ["---"] * len(head), *(map(text, row) for row in rows)]
        return [*(f"| {' | '.join(row)} |" for row in cells), ""]

    records = all_records(runs)
    lines = [f"# Results: {tally(records)}", ""]
    for run in runs:
        lines += [f"**{text(run.conclusion.line)}**", ""]
    for spec, answer in answers_of(records).items():
        head, *body = answer.rows()
        lines += [f"## {text(spec)}", "", *table(head, body)]
        lines += [line for note in answer.notes() for line in (text(note), "")]
    lines += [*(f"- From {text(line)}" for line in environment_lines(runs)), ""]
    if sweeps := sweep_lines(records):
        lines += ["Over each sweep, corrected for its comparisons:", ""]
        lines += [*(f"- {text(line)}" for line in sweeps), ""]
    if sides := side_by_side(records):
        rows = [[cell.text for cell in row] for row in sides.rows]
        lines += ["## Side by side", "", *table(sides.head, rows)]
    if matrix := stress_matrix(records):
        rows = [[cell.text for cell in row] for row in matrix.rows]
        lines += ["## Stress", "", "A pass tells how many of its trials counted.", ""]
        lines += table(matrix.head, rows)
        for found in counterexamples(records):
            lines += [f"**{text(found.label)}**: {text(found.reason)}", ""]
            lines += [textwrap.indent(found.replay, "    "), ""]
    if explained := [record for record in records if explanation_of(record)]:
        lines += ["## Explained", ""]
    for record in explained:
        lines += [f"**{text(label_of(record))}**: {text(record['summary'])}", ""]
        lines += [textwrap.indent("\n".join(explanation_of(record)), "    "), ""]
    lines += ["## All results", ""] if any(line.startswith("## ") for line in lines) else []
    lines += table(COLUMNS, [cells_of(record) for record in failures_first(records)])
    return "\n".join(lines).encode(errors="replace")


def flat_rows(runs: Sequence[Results]) -> list[dict[str, Any]]:
    rows = []
    for record in all_records(runs):
        row = {
            key: record.get(key)
            for key in ("spec", "run", "device", "variant", "check", "part", "status", "reason")
        }
        row["status"] = record["status"].value
        row |= {k: record.get(k) for k in ("environment", "against", "node") if k in record}
        row |= {f"case.{name}": value for name, value in record["case"].items()}
        for name, score in record["metrics"].items():
            if is_score(score):
                row |= {f"{name}.{key}": value for key, value in score.items()}
        rows.append(
            row
            | {
                k: v
                for k, v in metrics_of(record).items()
                if not isinstance(v, (list, dict)) and k != "code"
            }
        )
    return rows


def to_csv(runs: Sequence[Results]) -> bytes:
    def cell(value: object) -> object:
        value = (
            json.dumps(value, ensure_ascii=False)
            if isinstance(value, (list, dict, bool))
            else value
        )
        # A spreadsheet would run these as formulas.
        return (
            f"'{value}"
            if isinstance(value, str) and re.match(r"\s*[=+\-@]|[\t\r]", value)
            else value
        )

    rows = flat_rows(runs)
    columns = list(dict.fromkeys(key for row in rows for key in row)) or ["spec"]
    file = io.StringIO()
    csv.writer(file).writerows(
        [columns, *([cell(row.get(key)) for key in columns] for row in rows)]
    )
    # Without the mark, Excel reads UTF-8 in the system's code page.
    return file.getvalue().encode("utf-8-sig", errors="replace")


def to_junit(runs: Sequence[Results]) -> bytes:
    def add(
        parent: ElementTree.Element, tag: str, text: str = "", /, **attributes: object
    ) -> ElementTree.Element:
        def legal(value: object) -> str:
            return re.sub(
                "[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]",
                lambda found: ascii(found[0])[1:-1],
                str(value),
            )

        made = ElementTree.SubElement(parent, tag, {k: legal(v) for k, v in attributes.items()})
        made.text = legal(text) or None
        return made

    root, suites = ElementTree.Element("testsuites"), collections.defaultdict(list)
    for record in all_records(runs):
        suites[spec_of(record)].append(record)
    for name, records in suites.items():
        tags = [
            {Status.PASS: "", Status.FAIL: "failure", Status.ERROR: "error"}.get(
                r["status"], "skipped"
            )
            for r in records
        ]
        counts = {
            "failures": tags.count("failure"),
            "errors": tags.count("error"),
            "skipped": tags.count("skipped"),
        }
        suite = add(root, "testsuite", name=name, tests=len(records), **counts)
        for tag, record in zip(tags, records, strict=True):
            case = add(suite, "testcase", classname=name, name=label_of(record | {"spec": ""}))
            if tag:
                add(
                    case,
                    tag,
                    record["reason"] or "",
                    message=f"{record['status']}: {headline_of(record)}",
                )
            if record.get("summary"):
                add(case, "system-out", record["summary"])
    # A CI system sees only failures, so a run that did not meet its requests needs one.
    for run in runs:
        if run.conclusion.exit_code and not any(r["status"].is_failure for r in run.records):
            suite = add(
                root, "testsuite", name=run.path.stem, tests=1, failures=1, errors=0, skipped=0
            )
            case = add(suite, "testcase", classname=run.path.stem, name="requests")
            add(case, "failure", run.conclusion.line, message=run.conclusion.line)
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, encoding="utf-8", xml_declaration=True)) + b"\n"


def to_github_action(runs: Sequence[Results]) -> bytes:
    """For its customSmallerIsBetter tool. The time of a wrong variant is left out."""
    units = {"seconds": ("us", 1e6), "latency_seconds": ("us", 1e6), "peak_bytes": ("bytes", 1)}
    extras = dict.fromkeys(
        ("p50", "p99", "first_token_seconds", "token_seconds"), ("us", 1000000.0)
    )
    extras |= dict.fromkeys(("weight_bytes", "resident_bytes"), ("bytes", 1))
    entries = [
        {
            "name": label_of(record | {"spec": spec_of(record)})
            + (f" {metric}" if metric in extras else ""),
            "unit": unit,
            "value": cast(float, record["metrics"][metric]) * scale,
            "extra": record.get("summary", ""),
        }
        for record in all_records(runs)
        for metric, (unit, scale) in (units | extras).items()
        if metric in metrics_of(record) and record["status"] == Status.PASS
    ]
    return json.dumps(entries, indent=2).encode() + b"\n"
