"""The checks of the process that leads a comparison. It is in the first environment."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from ..checks.equivalence.check import Equivalence
from ..checks.equivalence.training import equivalence_of
from ..checks.timing.check import Timing
from ..checks.timing.findings import GATE
from ..core.account import first_few
from ..core.errors import FAILURES
from ..core.lineup import Check, Lineup
from ..core.results import Result, Status
from ..core.scenario import Scenario
from ..core.scope import Scope
from .checkout import Checkout
from .origins import SAME_FILES, Origins, loaded_files
from .peer import Peer
from .restarts import time_across
from .service import drawn_sums
from .store import Store
from .terms import Terms
from .variant_across import VariantAcross


@dataclass
class Leader:
    peers: dict[str, Peer]
    store: Store
    terms: Terms
    on_environment: Callable[[str, Scope], None]

    def __post_init__(self) -> None:
        self.undescribed = list(self.peers)[1:]
        self.told: set[str] = set()

    def open_case(self, lineup: Lineup) -> list[VariantAcross]:
        self.store.clear()
        lineup.session.surroundings.are_paired = False
        for peer in self.peers.values():
            peer.unit = lineup.case.number, lineup.case.values, lineup.case.device
            peer.start()
        for name in list(self.undescribed):
            with contextlib.suppress(*FAILURES):  # Each variant will meet it again.
                self.on_environment(name, self.peers[name].ask("environment"))
                self.undescribed.remove(name)
        return [VariantAcross(lineup, name, self.peers) for name in lineup.names]

    def variants(self, lineup: Lineup) -> list[VariantAcross]:
        """Those that are still to be compared."""
        return lineup.case.outcomes.get("variants", lambda: self.open_case(lineup))

    def tell(self, line: str) -> None:
        if line not in self.told:
            self.told.add(line)
            print(line, flush=True)

    def origins(self, lineup: Lineup) -> dict[str, Origins]:
        """Once the work has run, which may import more."""
        found: dict[str, Origins] = {}
        for name, peer in self.peers.items():
            given = peer.starter.order["checkout"]
            with contextlib.suppress(*FAILURES):
                files = peer.ask("files") if found else loaded_files()
                found[name] = Origins(files, Checkout(**given) if given else None)
                if homes := found[name].homes(list(lineup.scenario.modules)):
                    self.tell(f"{name} loaded {', '.join(map(' from '.join, homes.items()))}")
                    self.on_environment(name, {"modules": homes})
        return found

    def objections(self, lineup: Lineup, has_run: bool) -> Iterator[Result]:
        """To the pair itself, whatever its results."""
        (_, first), *others = origins = list(self.origins(lineup).items())
        for name, found in origins:
            if fault := found.fault():
                yield Result("", Equivalence.name, "output", Status.ERROR, fault, environment=name)
                return
        for name, found in others if has_run and self.terms.must_differ else ():
            if first.has_files_of(found):
                told = f"{SAME_FILES}, so there is nothing to compare"
                yield Result("", Equivalence.name, "output", Status.SKIPPED, told, environment=name)
            elif first.checkout and first.is_unchanged_in(found):
                self.tell("the code that they loaded is the same, byte for byte")

    def checks(self, scenario: Scenario) -> list[Check]:
        """Equivalence is checked across environments even if the spec has no such check."""
        checks: list[Check] = [EquivalenceAcross(leader=self, check=equivalence_of(scenario))]
        if timing := scenario.find(Timing):
            checks.append(TimingAcross(leader=self, check=timing))
        return checks

    def stop(self) -> None:
        for peer in self.peers.values():
            peer.stop()


@dataclass(kw_only=True)
class CheckAcross(Check):
    leader: Leader

    def is_excusable(self, result: Result) -> bool:
        """A variant that is known to be wrong may still agree with itself, or not."""
        return result.status == Status.ERROR

    def is_baseline(self, lineup: Lineup, result: Result) -> bool:
        return result.environment == next(iter(self.leader.peers))

    def is_due(self, lineup: Lineup) -> bool:
        return False  # Where no variant is left, the results so far tell why.


@dataclass(kw_only=True)
class EquivalenceAcross(CheckAcross):
    name, role = Equivalence.name, Equivalence.role
    check: Equivalence

    def named_parts(self) -> Sequence[str]:
        return self.check.named_parts()

    def judge(self, across: VariantAcross) -> list[Result]:
        judged = self.check.judge(across, across.sides, shows_first=False)
        found = [result for _, results in judged for result in results]
        for result in found:
            if result.status == Status.FAIL and not self.leader.terms.shares_draws:
                with contextlib.suppress(*FAILURES):
                    ours = drawn_sums(across.lineup.case)
                    theirs = self.leader.peers[result.environment].ask("sums")
                    if names := [k for k in ours | theirs if ours.get(k) != theirs.get(k)]:
                        result.reason = (
                            f"{result.reason}\nthese differ before the call: {first_few(names)}"
                        )
        return found

    def run(self, lineup: Lineup) -> Iterator[Result]:
        variants = self.leader.variants(lineup)
        found = {across: self.judge(across) for across in variants}
        statuses = {result.status for results in found.values() for result in results}
        objections = list(self.leader.objections(lineup, Status.PASS in statuses))
        for across, results in found.items():
            # A difference shows that they are not the same, wherever it came from.
            if objections and not (
                objections[0].status == Status.SKIPPED and Status.FAIL in statuses
            ):
                results = [replace(result, variant=across.variant) for result in objections]
                variants.remove(across)
            elif broken := [r for r in results if r.environment == across.names[0]]:
                if self.leader.terms.is_new:
                    told = f"the spec has changed since {across.names[0]}, where this gives {broken[0].reason}"
                    results = [across.result(across.names[1], self.name, "output")]
                    results[0].mark(Status.SKIPPED, told)
                    variants.remove(across)
            yield from results


@dataclass(kw_only=True)
class TimingAcross(CheckAcross):
    name, role, needs = Timing.name, Timing.role, Timing.needs
    check: Timing

    def named_parts(self) -> Sequence[str]:
        return self.check.named_parts()

    def gates(self) -> Sequence[str]:
        return [GATE] if self.leader.terms.min_speedup else []

    def run(self, lineup: Lineup) -> Iterator[Result]:
        for phase in lineup.phases(self.check.phases):
            if variants := self.leader.variants(lineup):
                yield from time_across(self.check, variants, phase, self.leader.terms)
