"""Reading a result file, with a clear word on one that cannot be used."""

import functools
import json
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

from jsonschema import Draft7Validator
from jsonschema.exceptions import best_match

from ..compiler.reading.schemas import stored_schema
from ..errors import UsageFault
from ..runtime.checks.explain.places import ExplainMetrics
from ..runtime.checks.timing.metrics import TimingMetrics
from ..runtime.core.account import Account, Conclusion, place_name
from ..runtime.core.results import Record, Status
from ..runtime.core.scope import Scope
from ..runtime.script.report import format_pairs, subject_of
from ..runtime.script.result_file import strict_json
from .older import complete_older

FORMAT = 1
# The others stand for the bytes of a file name that is not UTF-8, which a run may have stored.
LONE_SURROGATE = re.compile("[\ud800-\udc7f\udd00-\udfff]")
IDENTITY = "spec case device requested_device variant environment against check part".split()


class Metrics(TimingMetrics, ExplainMetrics, total=False):
    """Those that comparisons and reports read."""

    latency_seconds: float
    peak_bytes: int
    p50: float
    token_seconds: float
    losses: list[float | str]


@dataclass(frozen=True)
class Results:
    path: Path
    environment: Scope
    records: list[Record]  # Each holds its `spec`.
    fingerprints: dict[str, str]
    environments: dict[str, Scope]  # By name, if the run compared some.
    sources: dict[str, str]
    is_finished: bool
    stored: Conclusion | None = None

    @functools.cached_property
    def conclusion(self) -> Conclusion:
        """The run's own knew of --strict and of specs that did not build. But an older one may
        have passed over a doubt, and --resume may have added the failures of other specs."""
        found = Account(self.with_its_end().records).conclude()
        is_graver = self.stored and self.stored.exit_code and found.exit_code != 1
        return self.stored if self.stored and is_graver else found

    def with_its_end(self) -> "Results":
        """For a report, in which an unfinished run must show as a failure."""
        if self.is_finished:
            return self
        reason = f"{self.path.name} is unfinished: its run was stopped, or is still going"
        spec = self.records[-1]["spec"] if self.records else self.path.stem
        return replace(self, records=[*self.records, failure_of("(run)", reason) | {"spec": spec}])


def failure_of(culprit: str, reason: str, unit: str | None = None) -> Record:
    """An error that belongs to no variant."""
    case, device = json.loads(unit) if unit else ({}, "")
    return Record(
        case=case,
        device=device,
        variant=culprit,
        check="load",
        part="load",
        status=Status.ERROR,
        reason=reason,
        metrics={},
    )


def refuse_constant(name: str) -> None:
    raise ValueError(f"it holds a bare {name}")


def find_flaws(data: Scope) -> Iterator[str]:
    """What no run stores, and the schema cannot tell."""
    text = json.dumps(data | {"results": []}, ensure_ascii=False)
    if LONE_SURROGATE.search(text):
        yield "its head holds a lone surrogate, which is no character"
    seen = set()
    for index, record in enumerate(data["results"]):
        place = f"at $.results[{index}],"
        if LONE_SURROGATE.search(json.dumps(record | {"samples": []}, ensure_ascii=False)):
            yield f"{place} a text holds a lone surrogate, which is no character"
        for name, value in record["metrics"].items():
            for number in value if isinstance(value, list) else [value]:
                if isinstance(number, (int, float)) and abs(number) > sys.float_info.max:
                    yield f"{place} {name} is too large a number"
        key = json.dumps([record.get(name) for name in IDENTITY], sort_keys=True)
        # Each job of a cluster tells by itself of a script that did not get through.
        if key in seen and record["check"] != "load" and "node" not in record:
            yield f"{place} {record['variant']}'s {place_of(record)} is given twice"
        seen.add(key)


def without_samples(found: Scope) -> Scope:
    """Timing's are most of a file, and nothing is made of them."""
    if found.get("check") == "timing" and isinstance(found.get("samples"), list):
        found["samples"] = []
    return found


def read_results(path: Path, keeps_samples: bool = False) -> Results:
    return parse_results(path, path.read_bytes(), keeps_samples)


def parse_results(path: Path, content: bytes, keeps_samples: bool) -> Results:
    try:
        data = json.loads(
            content,
            parse_constant=refuse_constant,
            object_hook=None if keeps_samples else without_samples,
        )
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
    schema = stored_schema("results")
    # Checking every sample would take minutes for a long sweep, and none is read here.
    del schema["definitions"]["result"]["properties"]["samples"]["items"]
    if problem := best_match(Draft7Validator(schema).iter_errors(data)):
        raise UsageFault(
            f"{path} is not a valid result file: at {problem.json_path}, {problem.message:.200}"
        )
    if flaw := next(find_flaws(data), None):
        raise UsageFault(f"{path} is not a valid result file: {flaw}")
    if re.search(rb"\\u[dD][cC]", content):
        data = strict_json(data)
    records: list[Record] = data["results"]
    for record in records:
        record.setdefault("spec", data["spec"])
        record["status"] = Status(record["status"])
    complete_older(records, "exit_code" in data)
    return Results(
        path,
        data["environment"],
        records,
        data.get("fingerprints", {}),
        data.get("environments", {}),
        data.get("sources", {}),
        data.get("finished", True),
        Conclusion(data["exit_code"], data.get("conclusion", "")) if "exit_code" in data else None,
    )


def metrics_of(record: Record) -> Metrics:
    return cast(Metrics, record["metrics"])


def headline_of(record: Record) -> str:
    return (record["reason"] or "").partition("\n")[0]


def explanation_of(record: Record) -> list[str]:
    """The lines that a run prints below an answer of `explain`."""
    return metrics_of(record).get("told", [])


def spec_of(record: Record) -> str:
    return f"{record['spec']} ({record['run']})" if record.get("run") else record["spec"]


def place_of(record: Record) -> str:
    return place_name(record["check"], record["part"])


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
