"""What changed between two stored runs."""

import collections
import json
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import cast

from ..runtime.core.results import Record, Role, Status, is_score
from ..runtime.core.scope import Scope
from ..runtime.script.report import SIZES, format_ratio, format_seconds, format_value, subject_of
from .reading import Results, device_of, headline_of, label_of, metrics_of, run_device_of

# Two processes differ steadily by up to this much even in a ratio.
PROCESS_BIAS = math.log(1.02)
RESIDENT_NOISE = 8 * 2**20  # What the allocator and the libraries' pages vary by.
HARDWARE = ("cpu", "cores", "gpus")
# From the gravest. All but the last three make `compare` exit 1 under --strict.
KINDS = ("regression", "missing", "unproven", "unclear", "improved", "changed", "new")


@dataclass(frozen=True)
class Change:
    kind: str
    record: Record
    told: str


def key_of(record: Record) -> tuple[str, ...]:
    case = json.dumps(record["case"], sort_keys=True)
    return (
        record["spec"],
        case,
        device_of(record),
        "" if record.get("role") == Role.CHOICE else subject_of(record),
        record.get("against", ""),
        record["check"],
        record["part"],
    )


def round_of(record: Record) -> tuple[str, ...]:
    """What the variants that were timed together share."""
    spec, case, *_, check, part = key_of(record)
    among = record["variant"] if "against" in record else record.get("environment", "")
    return (spec, case, run_device_of(record), check, part, record.get("against", ""), among)


def baselines_of(results: Results) -> dict[tuple[str, ...], Record]:
    return {round_of(record): record for record in reversed(results.records)}


def seconds_of(record: Record) -> float | None:
    found = metrics_of(record)
    seconds = found.get("seconds") or found.get("latency_seconds") or found.get("p50")
    seconds = seconds or found.get("token_seconds")
    return float(seconds) if seconds and 1e-30 < seconds < 1e30 else None


def environment_changes(old: Scope, new: Scope, prefix: str = "") -> Iterator[str]:
    for key in dict.fromkeys([*old, *new]):
        before, after = old.get(key), new.get(key)
        if isinstance(before, dict) and isinstance(after, dict):
            yield from environment_changes(before, after, f"{prefix}{key}.")
        elif before != after:
            yield f"{prefix}{key}: {before} -> {after}"


def status_change(old: Record, new: Record) -> Change | None:
    before, after = old["status"], new["status"]
    if before == after:
        return None
    if after.is_failure and not before.is_failure:
        kind = "regression"
    elif before == Status.PASS:
        kind = "unproven"
    else:
        kind = "improved" if after == Status.PASS else "changed"
    return Change(kind, new, ": ".join(filter(None, [f"{before} -> {after}", headline_of(new)])))


@dataclass
class Comparison:
    old: Results
    new: Results
    threshold: float
    drift: float

    def __post_init__(self) -> None:
        self.baselines = baselines_of(self.old), baselines_of(self.new)
        self.limit = math.log1p(self.threshold)
        is_same_machine = all(
            self.old.environment.get(k) == self.new.environment.get(k) for k in HARDWARE
        ) and not any(side.environment.get("mixed_hardware") for side in (self.old, self.new))
        self.sure = self.limit + math.log1p(self.drift) if is_same_machine else math.inf

    def ratio_shift(self, old: Record, new: Record) -> tuple[float, float] | None:
        """How much slower it got beside its baseline, as a log, and how far off that may be."""
        before, after = (side[round_of(new)] for side in self.baselines)
        sides = metrics_of(old), metrics_of(new)
        if subject_of(before) != subject_of(after) or not all(
            m.get("speedup_low", 0) > 0 and m.get("speedup_high") and m.get("speedup")
            for m in sides
        ):
            return None
        halves = (math.log(m["speedup_high"] / m["speedup_low"]) / 2 for m in sides)
        return math.log(sides[0]["speedup"] / sides[1]["speedup"]), math.hypot(
            *halves, PROCESS_BIAS
        )

    def baseline_shift(self, record: Record) -> float:
        before, after = (seconds_of(side[round_of(record)]) for side in self.baselines)
        return math.log(after / before) if before and after else 0

    def time_change(self, old: Record, new: Record) -> Change | None:
        before, after = seconds_of(old), seconds_of(new)
        if not (before and after):
            return None
        shift = math.log(after / before)
        told = f"{format_seconds(before)} -> {format_seconds(after)} ({after / before - 1:+.0%})"
        relative, doubt = self.ratio_shift(old, new) or (0, 0)
        if doubt:
            told += ", speed-up {}x -> {}x".format(
                *(format_ratio(metrics_of(r)["speedup"]) for r in (old, new))
            )
        paces = [metrics_of(record).get("calibration_seconds", 0) for record in (old, new)]
        # The machine's own change may explain one in that direction, but never makes one.
        pace = math.log(paces[1]) - math.log(paces[0]) if min(paces) > 0 else 0
        if any(metrics_of(record).get("busy") for record in (old, new)):
            return (
                Change("unclear", new, f"{told}: the machine was busy")
                if abs(shift) > self.limit
                else None
            )
        if shift - max(pace, 0) > self.sure:
            return Change("regression", new, f"{told}: more than drift explains")
        if relative - doubt > self.limit:
            if self.baseline_shift(new) < -self.sure and shift < self.limit:
                return Change("changed", new, f"{told}: its baseline got faster")
            return Change("regression", new, f"{told}: slower beside its baseline")
        if relative + doubt < -self.limit and shift > relative / 2:
            return Change("unclear", new, f"{told}: it gained, or its baseline lost")
        if shift - min(pace, 0) < -self.sure or relative + doubt < -self.limit:
            return Change("improved", new, told)
        if abs(relative) > self.limit:
            return Change("unclear", new, f"{told}: the intervals are too wide")
        if abs(shift) > self.limit:
            cause = (
                "another machine" if math.isinf(self.sure) else "within what separate runs drift"
            )
            if abs(pace) > self.limit and pace * shift > 0 and math.isfinite(self.sure):
                cause = f"the machine's own times changed by {math.expm1(min(pace, 99)):+.0%}"
            return Change("unclear", new, f"{told}: {cause}")
        return None

    def size_change(self, metric: str, old: Record, new: Record) -> Change | None:
        before, after = (cast(int | None, record["metrics"].get(metric)) for record in (old, new))
        if before is None or after is None or before == after:
            return None
        is_grown = after > before * (1 + self.threshold)
        if metric == "resident_bytes" and abs(after - before) < RESIDENT_NOISE:
            return None
        kind = "regression" if is_grown else "improved" if after < before else "changed"
        return Change(kind, new, f"{SIZES[metric]} {before:,} -> {after:,} bytes")

    def score_change(self, old: Record, new: Record) -> Change | None:
        """Whether more is better is the spec's to say, in its assertions."""
        before, after = (cast(Scope, record["metrics"]) for record in (old, new))
        told = (
            [f"chosen {before['chosen']} -> {after['chosen']}"]
            if "chosen" in before.keys() & after and before["chosen"] != after["chosen"]
            else []
        )
        for name, score in after.items():
            if is_score(score) and name in before:
                means = [format_value(float(side[name]["mean"])) for side in (before, after)]
                told += [f"{name} {means[0]} -> {means[1]}"] if means[0] != means[1] else []
        return Change("changed", new, ", ".join(told)) if told else None

    def changes(self) -> tuple[list[Change], int]:
        """Gravest first, and how many results both runs have."""
        old, new = ({key_of(r): r for r in side.records} for side in (self.old, self.new))
        found = [
            Change("missing", record, f"was {record['status']}")
            for key, record in old.items()
            if key not in new
        ]
        for key, record in new.items():
            if key not in old:
                kind = "regression" if record["status"].is_failure else "new"
                found.append(Change(kind, record, f"{record['status']}, only in the new run"))
                continue
            judges = [status_change, self.time_change, self.score_change]
            judges += [partial(self.size_change, metric) for metric in SIZES]
            found += filter(None, (judge(old[key], record) for judge in judges))
        return sorted(found, key=lambda change: KINDS.index(change.kind)), len(
            old.keys() & new.keys()
        )

    def report(self, strict: bool) -> tuple[list[str], int]:
        """The lines to print, and the exit code."""
        changes, shared = self.changes()
        old, new = (s.environments or s.environment for s in (self.old, self.new))
        lines = [f"environment: {line}" for line in environment_changes(old, new)]
        lines += [f"{change.kind}: {label_of(change.record)}: {change.told}" for change in changes]
        counts = collections.Counter(change.kind for change in changes)
        tally = ", ".join(
            [f"{shared} compared", *(f"{count} {kind}" for kind, count in counts.items())]
        )
        unfinished = [side.path for side in (self.old, self.new) if not side.is_finished]
        lines += [
            f"unfinished: {path}: its run was stopped, or is still going" for path in unfinished
        ]
        if counts["regression"] or (strict and counts.keys() & set(KINDS[:4])):
            meaning, code = ("REGRESSED" if counts["regression"] else "FAILED under --strict"), 1
        elif unfinished:
            meaning, code = "UNFINISHED, so not proven", 1 if strict else 3
        else:
            meaning, code = ("NO REGRESSION SHOWN", 0) if shared else ("NOTHING TO COMPARE", 3)
        lines.append(
            "note: result files hold no outputs, so changed ones cannot be seen here;"
            " `specgen run --against REV` sees them"
        )
        return [*lines, f"{meaning} at a threshold of {self.threshold * 100:g}%: {tally}"], code
