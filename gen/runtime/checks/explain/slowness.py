"""Putting a difference in time down to places."""

import collections
import contextlib
import functools
import math
from collections.abc import Hashable
from dataclasses import dataclass

from ...core.errors import FAILURES
from ...core.sites import OPTIMIZER, Site
from ..timing.estimates import Estimate
from ..timing.ratios import SURE
from ..timing.stalls import page_fault_seconds
from .followers import AligningRecorder
from .operator_counts import COMPILED, Operations
from .places import THE_OPTIMIZER, Place
from .regions import Regions
from .subject import Subject, new_tape
from .times import Costs, Metered, TimedSide, measure_in_turns

CAUSE = 1 / 3  # The share of a difference from which a cause is named.


def more_calls(theirs: Operations, ours: Operations) -> dict[str, float]:
    """Those that make the most difference in time first."""
    found = {k: float(ours.calls[k] - theirs.calls[k]) for k in ours.calls | theirs.calls}
    ordered = sorted(found, key=lambda k: -abs(ours.inclusive[k] - theirs.inclusive[k]))
    return {k: found[k] for k in ordered if found[k] and not k.startswith(COMPILED)}


@dataclass
class Slowness:
    baseline: TimedSide
    variant: TimedSide
    sign: int  # 1 if the variant is slower.

    def __post_init__(self) -> None:
        self.sides = [self.baseline, self.variant]
        self.is_opaque = any(side.is_opaque for side in self.sides)
        self.profiles: list[dict[Site, Operations]] = []
        self.by_line: list[Costs] = []  # One call of each side.
        self.faults: list[dict[Site, float]] = []
        self.regions = Regions(self.baseline.classes.keys() & self.variant.classes.keys() - {""})

    def differences(self) -> dict[Hashable, Estimate]:
        """The largest in the verdict's direction first."""
        theirs, ours = ([self.regions.totals(r) for r in side.rounds] for side in self.sides)
        found = {
            key: Estimate(
                [v.get(key, 0) - b.get(key, 0) for b, v in zip(theirs, ours, strict=True)]
            )
            for key in {key for totals in theirs + ours for key in totals}
        }
        return dict(sorted(found.items(), key=lambda item: -self.sign * item[1].mean))

    def is_sure(self) -> bool:
        """Of the first place, allowing for its being picked from many."""
        first, *others = self.differences().values()
        low, high = first.interval(1 - (1 - SURE) / (1 + len(others)))
        return self.sign * low > 0 and self.sign * high > 0

    def align_by_values(self, subject: Subject) -> None:
        with contextlib.suppress(*FAILURES), new_tape(subject.sides.lineup) as tape:
            run = AligningRecorder(subject.taped(tape), {}, subject.rule.rounding)
            self.regions.join_by_values(subject.record(subject.sides.variant, run))

    @functools.cached_property
    def operations(self) -> list[dict[Hashable, Operations]]:
        found: list[dict[Hashable, Operations]] = []
        for profile in self.profiles:
            found.append(collections.defaultdict(Operations))
            for site, ran in profile.items():
                found[-1][self.regions.of(site)].add(ran)
        return found

    def causes(self, keys: list[Hashable], difference: float) -> list[str]:
        """Those that lie in no operator."""
        found = []
        theirs, ours = (
            sum(side[k] for k in keys) for side in map(self.regions.totals, self.faults)
        )
        if (ours - theirs) * page_fault_seconds() / difference > CAUSE:
            found.append(
                f"{abs(ours - theirs):,.0f} {'more' if ours > theirs else 'fewer'} page faults"
            )
        theirs, ours = (sum(sum(s[key].seconds.values()) for key in keys) for s in self.operations)
        is_seen = self.variant.prepared.device.type == "cpu"
        if is_seen and not self.is_opaque:
            if (share := 1 - (ours - theirs) / difference) > CAUSE:
                found.append(f"{min(share, 1):.0%} of it Python overhead, outside any operator")
        return found

    def chief_site(self, key: Hashable) -> Site:
        """The variant's, that takes most time there; or the baseline's, if it has none."""
        for spent in reversed(self.by_line):
            # Where only modules were timed, a line outside of them stands for all such lines.
            keys = {
                s: self.regions.of(s if self.variant.by_line else Site(s.module)) for s in spent
            }
            if sites := [site for site in keys if keys[site] == key]:
                return max(sites, key=lambda site: (bool(site.file), spent[site]))
        return Site()

    @property
    def whole(self) -> float:
        """The difference with no recorder."""
        pairs = zip(self.baseline.wholes, self.variant.wholes, strict=True)
        return Estimate([ours - theirs for theirs, ours in pairs]).mean or math.inf

    def measure(self, subject: Subject, seconds: float, end: float) -> None:
        """By module if that finds the place or lines cost too much to follow, and else by line."""
        traced = [side.ask(Metered.measure, True, True) for side in self.sides]
        self.by_line = [spent for spent, _ in traced]
        cost = max(sum(own.values()) for _, own in traced)
        for by_line in (
            (False, True) if self.variant.is_forward and self.regions.shared else (True,)
        ):
            for side in self.sides:
                side.start_anew(by_line)
            measure_in_turns(self.sides, seconds, end, lambda: self.is_opaque or self.is_sure())
            is_found = self.is_opaque or next(iter(self.differences())) in self.regions.shared
            if is_found or CAUSE * cost > abs(self.whole):
                break
        self.profiles = [side.ask(Metered.quickest_operations) for side in self.sides]
        self.faults = [side.ask(Metered.page_faults) for side in self.sides]
        if by_line and not is_found:
            self.align_by_values(subject)

    def doubt_in(self, first: float, whole: float, accounted: float) -> str | None:
        costs = (self.regions.totals(side.traced[-1][1]).values() for side in self.sides)
        if abs(first) < CAUSE * max(max(own) for own in costs):
            return "so much Python runs that watching it costs far more than the difference"
        if not (self.is_sure() and self.sign * whole > 0):
            return "the times vary too much to be sure of the first place"
        if abs(whole - accounted) > max(abs(whole) / 2, abs(first)):
            return "more is not accounted for than the first place holds"
        return None

    def place(self, key: Hashable, found: Estimate) -> Place:
        site, (theirs, ours) = self.chief_site(key), (side[key] for side in self.operations)
        names = ours.seconds | theirs.seconds
        costs = {k: (ours.seconds[k] - theirs.seconds[k]) * found.mean for k in names}
        seconds = [
            Estimate([self.regions.totals(r)[key] for r in side.rounds]).mean for side in self.sides
        ]
        low, high = found.interval(0.95)
        where = key if key in self.regions.shared else site.module
        kind = self.variant.classes.get(where, "") if where else ""
        return Place(
            where="" if where == OPTIMIZER else str(where),
            kind=THE_OPTIMIZER if where == OPTIMIZER else kind,
            line=site.line,
            source=site.source,
            operator=max(costs, key=lambda k: costs[k], default=""),
            backward=site.is_backward,
            baseline_seconds=seconds[0],
            seconds=seconds[1],
            difference=found.mean,
            low=low,
            high=high,
            calls=more_calls(theirs, ours),
            told=", ".join(self.causes([key], found.mean or math.inf)),
        )

    def operator_places(self) -> list[Place]:
        """What is compiled has no sites, so the profiler's totals must do."""
        theirs, ours = Operations(), Operations()
        for total, side in zip((theirs, ours), self.operations, strict=True):
            for ran in side.values():
                total.add(ran)
        calls = more_calls(theirs, ours)
        places = [
            Place(where="", line="", source="", operator=name, told="")
            | Place(baseline_seconds=theirs.seconds[name], seconds=ours.seconds[name])
            | Place(difference=ours.seconds[name] - theirs.seconds[name])
            | Place(calls={name: calls[name]} if name in calls else {})
            for name in theirs.seconds | ours.seconds
        ]
        return sorted(places, key=lambda place: -self.sign * place["difference"])
