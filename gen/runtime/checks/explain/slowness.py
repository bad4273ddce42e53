"""Telling where a difference in time lies."""

import collections
import contextlib
import functools
import math
from collections.abc import Hashable
from dataclasses import dataclass

from ...core.errors import FAILURES
from ...core.results import Result
from ...core.scope import Scope
from ...script.report import format_seconds
from ..timing.ratios import SURE
from ..timing.stalls import page_fault_seconds
from .followers import Follower, Taper
from .operator_counts import COMPILED, Operations
from .places import MOST_SHOWN, Place, answer, name_of_place, quoted_line
from .regions import Regions
from .sites import OPTIMIZER, Site
from .subject import Subject
from .tape import Tape
from .times import Estimate, TimedSide, measure_in_turns
from .tracer import SiteMeter

SMALLEST_SHARE = 0.03  # Of a place that is listed.
CAUSE = 1 / 3  # The share of a difference from which a cause is named.


def signed_seconds(seconds: float) -> str:
    return ("-" if seconds < 0 else "+") + format_seconds(abs(seconds))


def more_calls(theirs: Operations, ours: Operations) -> dict[str, float]:
    """Those that make the most difference in time first."""
    found = {k: float(ours.calls[k] - theirs.calls[k]) for k in ours.calls | theirs.calls}
    ordered = sorted(found, key=lambda k: -abs(ours.inclusive[k] - theirs.inclusive[k]))
    return {k: found[k] for k in ordered if found[k] and not k.startswith(COMPILED)}


def row_of(place: Place) -> str:
    row = f"{name_of_place(place)}: {signed_seconds(place['difference'])}"
    if "low" in place:
        row += f" [{signed_seconds(place['low'])}, {signed_seconds(place['high'])}]"
    counts = list(place["calls"].items())[:3]
    words = [f"{abs(n):g} {'more' if n > 0 else 'fewer'} {name}" for name, n in counts]
    return ", ".join(filter(None, [row, *words, place["told"]]))


@dataclass
class Slowness:
    baseline: TimedSide
    variant: TimedSide
    sign: int  # 1 if the variant is slower.

    def __post_init__(self) -> None:
        self.sides = [self.baseline, self.variant]
        self.profiles: list[dict[Site, Operations]] = []
        self.lines: list[dict[Site, float]] = []
        self.faults: list[dict[Site, float]] = []
        self.regions = Regions(self.baseline.modules.keys() & self.variant.modules.keys() - {""})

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
        with contextlib.suppress(*FAILURES), contextlib.closing(Tape()) as tape:
            baseline = subject.record(subject.sides.baseline, Taper(tape))
            run = Follower(baseline, {}, subject.rule.rounding)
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
        if is_seen and not any(side.is_opaque for side in self.sides):
            if (share := 1 - (ours - theirs) / difference) > CAUSE:
                found.append(f"{min(share, 1):.0%} of it Python overhead, outside any operator")
        return found

    def chief_site(self, key: Hashable) -> Site:
        """The variant's, that takes most time there; or the baseline's, if it has none."""
        for spent in reversed(self.lines):
            if sites := [site for site in spent if self.regions.of(site) == key]:
                return max(sites, key=lambda site: (bool(site.file), spent[site]))
        return Site()

    def measure(self, seconds: float, end: float, is_forward: bool) -> None:
        """By module if that finds the place, and else by line."""
        is_opaque = any(side.is_opaque for side in self.sides)
        for by_line in (False, True) if is_forward and self.regions.shared else (True,):
            for side in self.sides:
                side.start_anew(by_line)
            measure_in_turns(self.sides, seconds, end, lambda: is_opaque or self.is_sure())
            if is_opaque or next(iter(self.differences())) in self.regions.shared:
                break
        for side in self.sides:
            side.by_line = True
        self.lines = [side.call(SiteMeter(side.clock)).spent for side in self.sides]
        self.profiles = [side.quickest_operations() for side in self.sides]
        self.faults = [side.page_faults() for side in self.sides]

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
        module = self.variant.modules.get(str(where))
        return Place(
            where="" if where == OPTIMIZER else str(where),
            kind=(
                "the optimizer"
                if where == OPTIMIZER
                else "" if module is None or not where else type(module).__name__
            ),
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

    def by_class(self, differences: dict[Hashable, Estimate], whole: float) -> list[str]:
        """A difference that is spread over many modules of one class."""
        groups: dict[str, list[float]] = collections.defaultdict(list)
        for key in differences.keys() & self.regions.shared:
            groups[type(self.variant.modules[str(key)]).__name__].append(differences[key].mean)
        return [
            f"all {len(means)} {kind} together: {signed_seconds(sum(means))}"
            for kind, means in groups.items()
            if max(mean / whole for mean in means) < CAUSE < sum(means) / whole
        ]

    def report(self, result: Result, subject: Subject, seconds: float, end: float) -> None:
        is_opaque = any(side.is_opaque for side in self.sides)
        self.measure(seconds, end, self.variant.runner.work.call is self.variant.prepared.call)
        pairs = zip(self.baseline.wholes, self.variant.wholes, strict=True)
        whole = Estimate([ours - theirs for theirs, ours in pairs]).mean or math.inf
        differences, doubt, causes = self.differences(), None, []
        if is_opaque:
            places = self.operator_places()
            accounted = sum(place["difference"] for place in places)
            doubt = "a backend's work has no modules or lines, so this is by operator"
        else:
            if any(key not in self.regions.shared for key in list(differences)[:1]):
                self.align_by_values(subject)
            differences = self.differences()
            accounted = sum(found.mean for found in differences.values())
            first, *others = differences.items()
            sure = [item for item in others if math.prod(item[1].interval(SURE)) > 0]
            places = [self.place(*item) for item in (first, *sure)]
            causes += self.by_class(differences, whole)
            doubt = self.doubt_in(first[1].mean, whole, accounted)
        places[1:] = [p for p in places[1:] if abs(p["difference"] / whole) >= SMALLEST_SHARE]
        causes += [f"over all: {cause}" for cause in self.causes(list(differences), whole)]
        causes += [f"graph break: {reason:.200}" for reason in self.graph_breaks()]
        shown = places[:MOST_SHOWN]
        rest = accounted - sum(place["difference"] for place in shown)
        details = (
            [row_of(shown[0]), *quoted_line(shown[0]), *map(row_of, shown[1:])] if shown else []
        )
        inside = "in compiled code, or between operators" if is_opaque else "not accounted for"
        details += [
            f"elsewhere: {signed_seconds(rest)}; {inside}: {signed_seconds(whole - accounted)}"
        ]
        share = places[0]["difference"] / whole if places else 0
        sentence = (
            f"{share:.0%} of {signed_seconds(whole)} lies in {name_of_place(places[0])}"
            if places
            else signed_seconds(whole)
        )
        found = answer(result, sentence, places, doubt, details + causes)
        found["share"], found["causes"] = share, causes
        found["difference"], found["unaccounted"] = whole, whole - accounted

    def graph_breaks(self) -> list[str]:
        graph: Scope = getattr(self.variant.prepared.backend, "graph", dict)() or {}
        return list(graph.get("break_reasons", ()))[:MOST_SHOWN]
