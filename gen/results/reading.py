"""Reading a result file, with a clear word on one that cannot be used."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from jsonschema import Draft7Validator
from jsonschema.exceptions import best_match

from ..compiler.reading.validate import schema_text
from ..errors import UsageFault
from ..runtime.checks.timing.metrics import TimingMetrics
from ..runtime.core.results import Record, Status
from ..runtime.core.scope import Scope
from ..runtime.script.report import format_pairs, subject_of

FORMAT = 1


class Metrics(TimingMetrics, total=False):
    """Those that comparisons and reports read."""

    latency_seconds: float
    peak_bytes: int
    losses: list[float | str]


@dataclass(frozen=True)
class Results:
    path: Path
    environment: Scope
    records: list[Record]  # Each holds its `spec`.
    fingerprints: dict[str, str]
    environments: dict[str, Scope]  # By name, if the run compared some.


def refuse_constant(name: str) -> None:
    raise ValueError(f"it holds a bare {name}")


def looks_like_results(path: Path) -> bool:
    """Also true of one that is cut short."""
    with path.open("rb") as file:
        return bool(re.match(rb'\W*format":\s*\d+,\s*"spec"', file.read(256).replace(b"\0", b"")))


def read_results(path: Path) -> Results:
    content = path.read_bytes()
    try:
        data = json.loads(content, parse_constant=refuse_constant)
    except (ValueError, RecursionError) as error:
        is_cut = not content.strip() or b'"format"' in content[:64]
        cause = "is cut short or damaged" if is_cut else "is not JSON, so it is no result file"
        raise UsageFault(f"{path} {cause} ({error})") from None
    if not isinstance(data, dict) or not {"format", "results"} <= data.keys():
        raise UsageFault(f"{path} is not a specgen result file; save one with --json")
    if isinstance(data["format"], int) and data["format"] > FORMAT:
        raise UsageFault(
            f"{path} has format {data['format']}, and this specgen reads up to {FORMAT}; upgrade it"
        )
    schema = json.loads(schema_text("results"))
    # Checking every sample would take minutes for a long sweep, and none is read here.
    del schema["definitions"]["result"]["properties"]["samples"]["items"]
    if problem := best_match(Draft7Validator(schema).iter_errors(data)):
        raise UsageFault(
            f"{path} is not a valid result file: at {problem.json_path}, {problem.message:.200}"
        )
    records: list[Record] = data["results"]
    for record in records:
        record.setdefault("spec", data["spec"])
        record["status"] = Status(record["status"])
    return Results(
        path,
        data["environment"],
        records,
        data.get("fingerprints", {}),
        data.get("environments", {}),
    )


def metrics_of(record: Record) -> Metrics:
    return cast(Metrics, record["metrics"])


def headline_of(record: Record) -> str:
    return (record["reason"] or "").partition("\n")[0]


def spec_of(record: Record) -> str:
    return f"{record['spec']} ({record['run']})" if record.get("run") else record["spec"]


def place_of(record: Record) -> str:
    return "/".join(dict.fromkeys([record["check"], record["part"]]))


def device_of(record: Record) -> str:
    beside = f" beside {record['requested_device']}" if "requested_device" in record else ""
    return f"{record['device']}{beside}"


def run_device_of(record: Record) -> str:
    """The device that the case ran on, whatever its variant was pinned to."""
    return record.get("requested_device", record["device"])


def label_of(record: Record) -> str:
    words = [
        record["spec"],
        format_pairs(record["case"]),
        device_of(record),
        subject_of(record),
        place_of(record),
    ]
    return " ".join(filter(None, words))
