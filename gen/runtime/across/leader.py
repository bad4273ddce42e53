"""The process that leads a comparison of sides. It has the last one's code."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from ..checks.equivalence.check import Equivalence
from ..checks.equivalence.training import equivalence_of
from ..checks.timing.check import Timing
from ..core.case import Case
from ..core.errors import Skip, explain
from ..core.lineup import Check, Lineup
from ..core.results import Result, Role, Status
from ..core.scenario import Scenario
from ..script.main import forget_case
from .contest import Contest
from .terms import Terms

Entered = tuple[Lineup, Result]


def checks_across(scenario: Scenario, terms: Terms) -> list[Check]:
    """Equivalence is always among them. A measure that cannot cross is taken on each side."""
    checks = [check for check in scenario.checks if isinstance(check, Check)]
    if not scenario.find(Equivalence):
        checks.insert(0, equivalence_of(scenario))
    for index, check in enumerate(checks):
        if isinstance(check, Timing) and terms.min_speedup:
            checks[index] = replace(check, min_speedup=terms.min_speedup)
    return [check for check in checks if check.crosses or check.role in (Role.PROOF, Role.SPEED)]


@dataclass
class Leader:
    """A subclass knows the kind of sides."""

    checks: list[Check]
    terms: Terms
    tell: Callable[[str], None]

    def __post_init__(self) -> None:
        self.case: Case | None = None
        self.contests: list[Contest] = []  # Those that are still to be compared.

    def contests_in(self, case: Case) -> list[Contest]:
        """With no weights shared yet, and none renamed."""
        raise NotImplementedError

    def rename(self, contests: list[Contest]) -> bool:
        """Tells the sides their weights' matches. If there are any, all must start again."""
        raise NotImplementedError

    def objections(self, contests: list[Contest], has_passed: bool) -> list[tuple[str, Result]]:
        """To a side itself, whatever its results. Each with the side's environment."""
        return []

    def run(self, check: Check) -> Iterator[Entered]:
        for contest in self.contests:
            lineup = contest.lineup
            is_live = lineup.side(lineup.baseline).is_live
            if check.crosses and (is_live or not check.only_times):
                yield from ((lineup, result) for result in lineup.results(check))
                continue
            cause = "a recording holds no times" if check.crosses else "it runs in one process"
            told = f"it cannot be held against {lineup.side(lineup.baseline).title}: {cause}"
            for name in lineup.names[1:]:
                result = Result(name, check.name, check.name, Status.SKIPPED, told)
                result.details = ["--check names the checks to run"]
                yield lineup, lineup.enter(check, result)

    def stop(self) -> None:
        """Ends its processes."""

    def open(self, case: Case) -> None:
        self.case, self.contests = case, self.contests_in(case)
        for contest in self.contests:
            contest.introduce()
        self.match()
        # Renamed branches may be worked out in another order. Any match that agrees is a right one.
        for by_use in (False, True):
            if open_ones := [c for c in self.contests if c.is_ambiguous and not c.agrees_roughly()]:
                for contest in open_ones:
                    contest.goes_by_use = by_use
                self.match()
        for contest in self.contests:
            self.tell_renamed(contest)

    def match(self) -> None:
        if self.rename(self.contests) and self.case:
            forget_case(self.case)
            for contest in self.contests:
                contest.introduce()

    def tell_renamed(self, contest: Contest) -> None:
        first = contest.lineup.baseline
        names, other = contest.names_for(first), contest.names_for(first, not contest.goes_by_use)
        # Those that could be taken for one another come first.
        ordered = sorted(names, key=lambda name: names[name] == other.get(name))
        if pairs := [f"{k} is {names[k]}" for k in ordered if not names[k].startswith("their.")]:
            more = f", and {len(pairs) - 2} more" if pairs[2:] else ""
            self.tell(f"matched: {contest.places[first][1]}'s {', '.join(pairs[:2])}{more}")
            if contest.goes_by_use and names != other:
                self.tell(
                    "they are built in one order and used in another, so check that these are meant"
                )

    def absent(self, contest: Contest) -> list[Result]:
        """Where the first or the last side cannot even start."""
        lineup, found = contest.lineup, []
        first, title = lineup.baseline, lineup.side(lineup.baseline).title
        cause = contest.absences.get(first)
        for name in lineup.names:
            result, own = Result(name, Equivalence.name, "output"), contest.absences.get(name)
            if name == first and not (cause and Status.of(cause) == Status.ERROR):
                continue
            if isinstance(own, Skip) and not cause and self.terms.is_a_change:
                result.mark(Status.FAIL, f"it ran in {title}, and is skipped now: {own}")
            elif own:
                result.blame(own)
            elif cause and Status.of(cause) == Status.INCONCLUSIVE:
                result.blame(cause).gate = True
            else:
                where, error = (title, cause) if cause else self.last_absence(contest)
                told = f"it does not run in {where}: {explain(error).splitlines()[0]}"
                result.mark(Status.SKIPPED, told)
            found.append(result)
        return found

    @staticmethod
    def last_absence(contest: Contest) -> tuple[str, BaseException]:
        return contest.places[contest.twins[-1]][1], contest.absences[contest.twins[-1]]

    def compared(self, check: Check, contest: Contest) -> list[Result]:
        lineup = contest.lineup
        if contest.absences.keys() & {contest.twins[0], contest.twins[-1]}:
            self.contests.remove(contest)
            found = self.absent(contest)
        else:
            found = list(check.run(lineup))
            for name in lineup.names[1:]:
                if not any(result.status == Status.ERROR for result in found):
                    found += filter(None, [contest.initial(name)])
        broken = [result for result in found if result.variant == lineup.baseline]
        if broken and self.terms.is_new and not contest.absences.keys() - {lineup.baseline}:
            title = lineup.side(lineup.baseline).title
            told = f"the spec has changed since {title}, where this gives {broken[0].reason}"
            self.contests = [one for one in self.contests if one is not contest]
            own = [r for r in found if r.status.is_failure and r not in broken]
            return own or [Result(lineup.names[1], check.name, "output", Status.SKIPPED, told)]
        return found

    def equivalence(self, check: Check) -> Iterator[Entered]:
        """It comes first, and tells which contests go on."""
        found = {contest: self.compared(check, contest) for contest in list(self.contests)}
        statuses = {result.status for results in found.values() for result in results}
        objections = self.objections(list(found), Status.PASS in statuses)
        # A difference shows that they are not the same, wherever it came from.
        if objections and (objections[0][1].status == Status.ERROR or Status.FAIL not in statuses):
            self.contests = []
            for contest in found:
                names = {environment: name for name, (_, environment) in contest.places.items()}
                found[contest] = [
                    replace(copy.deepcopy(r), variant=names[k]) for k, r in objections
                ]
        for contest, results in found.items():
            yield from ((contest.lineup, contest.lineup.enter(check, one)) for one in results)

    def results(self, case: Case, check: Check) -> Iterator[Result]:
        if case is not self.case:
            self.open(case)
        by_lineup = {contest.lineup: contest for contest in self.contests}
        run = self.equivalence if isinstance(check, Equivalence) else self.run
        for lineup, result in run(check):
            yield by_lineup[lineup].labelled(result)
