"""What a run has proven: each request, held against the results. Needs no torch.

It alone gives the exit code, the last line, and which ratios are checked. It knows no check by
name: each result tells what was asked of it, what it met and what it covered.
"""

import collections
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from .results import Record, Role, Status

AGREEMENT = "a comparison of values"  # A request that any check's proof of a rival meets.
MOST_TOLD = 3  # Causes in the last line.


def first_few(names: list[str], most: int = 4) -> str:
    return ", ".join(names if len(names) <= most else [*names[:most], "..."])


def place_name(check: str, part: str) -> str:
    return "/".join(dict.fromkeys([check, part]))


class Venue(NamedTuple):
    """Where a request holds. A result from elsewhere does not meet it."""

    spec: str
    environment: str
    against: str

    def locate(self, words: str) -> str:
        where = f" in {self.environment}" if self.environment else ""
        return words + where + (f" against {self.against}" if self.against else "")


class AccountEntry(NamedTuple):
    """All that counts of a result. Those of a sweep's cases are mostly equal."""

    venue: Venue
    variant: str
    place: str
    status: Status
    role: Role
    is_baseline: bool
    is_gate: bool
    is_unchecked: bool
    asked: tuple[str, ...]
    met: tuple[str, ...]
    phases: frozenset[str]
    leaves_items: bool
    vouches: bool  # For the values of the variant's work, in those phases.

    @classmethod
    def of(cls, record: Record) -> "AccountEntry":
        covered, role = record.get("covered", {}), Role(record.get("role", Role.MEASURE))
        return cls(
            Venue(record.get("spec", ""), record.get("environment", ""), record.get("against", "")),
            record["variant"],
            place_name(record["check"], record["part"]),
            record["status"],
            role,
            record.get("baseline", False),
            record.get("gate", False),
            record["metrics"].get("checked") is False,
            tuple(record.get("asked", ())),
            tuple(record.get("met", ())),
            frozenset(covered.get("phases", ())),
            covered.get("leaves_items", False),
            role == Role.PROOF and record["status"] == Status.PASS and "values" in covered,
        )

    @property
    def is_objection(self) -> bool:
        return self.status not in (Status.PASS, Status.SKIPPED)

    @property
    def is_wrong(self) -> bool:
        return self.status.is_failure or self.status == Status.XFAIL


@dataclass(frozen=True)
class Conclusion:
    exit_code: int
    line: str

    @property
    def is_ok(self) -> bool:
        return not self.exit_code and self.line.startswith("OK")


class Account:
    def __init__(self, records: Iterable[Record] = ()) -> None:
        self.entries: dict[AccountEntry, None] = {}
        self.counts: collections.Counter[Status] = collections.Counter()
        self.absences: dict[str, str | None] = {}  # Each device is told once, and not counted.
        for record in records:
            self.add(record)

    def add(self, record: Record) -> None:
        self.entries[AccountEntry.of(record)] = None
        if record.get("absent_device"):
            self.absences.setdefault(record["device"], record["reason"])
        else:
            self.counts[record["status"]] += 1

    def including(self, record: Record) -> "Account":
        other = Account([record])
        other.entries |= self.entries
        return other

    def entries_of(self, variant: str) -> list[AccountEntry]:
        return [entry for entry in self.entries if entry.variant == variant]

    def proofs_for(self, variant: str, phase: str) -> list[AccountEntry]:
        """Every phase rests on the forward, and the forward on nothing else."""
        own = (e for e in self.entries_of(variant) if e.role == Role.PROOF)
        return [e for e in own if phase != "forward" or "forward" in e.phases]

    def wrong_in(self, variant: str, phase: str) -> str | None:
        """The check and part that withhold this phase's ratio."""
        broken = [e for e in self.entries_of(variant) if e.role == Role.PROPERTY]
        # A known one is a limit of the model, and says nothing of this variant's values.
        broken = [e for e in broken if e.status != Status.XFAIL]
        return next(
            (e.place for e in [*self.proofs_for(variant, phase), *broken] if e.is_wrong), None
        )

    def is_checked(self, variant: str, phase: str = "forward") -> bool:
        proofs = self.proofs_for(variant, phase)
        vouched = {one for entry in proofs if entry.vouches for one in entry.phases}
        is_clean = not any(entry.is_objection or entry.leaves_items for entry in proofs)
        return is_clean and vouched >= {"forward", *({"backward", "step"} & set(phase.split("_")))}

    def objection_to(self, variant: str) -> str | None:
        """Why it cannot be chosen."""
        own = [e for e in self.entries_of(variant) if e.role != Role.ADVICE]
        for entry in sorted(own, key=lambda entry: entry.status == Status.INCONCLUSIVE):
            if entry.is_objection:
                return f"{entry.place.partition('/')[0]} is {entry.status}"
        return None

    def named(self, venue: Venue, words: str) -> str:
        has_others = any(entry.venue.spec != venue.spec for entry in self.entries)
        return venue.locate(f"{venue.spec}: {words}" if has_others and venue.spec else words)

    def places(self, *statuses: Status) -> list[str]:
        found = dict.fromkeys(e[:3] for e in self.entries if e.status in statuses)
        return [self.named(venue, f"{variant} {place}") for venue, variant, place in found]

    def met(self) -> set[tuple[Venue, str]]:
        return {(entry.venue, name) for entry in self.entries for name in entry.met}

    def unmet(self) -> list[str]:
        """The requests that no result met, and the gates that were left undecided."""
        met = self.met()
        asked = dict.fromkeys((e.venue, name) for e in self.entries for name in e.asked)
        unmet = [request for request in asked if request not in met]
        # A check that nothing passed stands for its parts and assertions.
        told = [
            f"nothing passed {self.named(venue, name)}"
            for venue, name in unmet
            if (check := re.split("/|'s ", name)[0]) == name or (venue, check) not in unmet
        ]
        gates = (e for e in self.entries if e.is_gate and e.status == Status.INCONCLUSIVE)
        return told + [f"the gate of {self.named(e.venue, e.variant)} is undecided" for e in gates]

    def overlooked(self) -> Iterator[str]:
        """The rivals that nothing vouched for, or not in all that a check was to compare."""
        met = self.met()  # By another variant, which hides that this one skipped it.
        compared = {entry.venue for entry in self.entries if entry.role == Role.PROOF}
        rivals: dict[tuple[Venue, str], list[AccountEntry]] = {}
        for entry in self.entries:
            if not entry.is_baseline and entry.role not in (Role.ADVICE, Role.CHOICE):
                rivals.setdefault(entry[:2], []).append(entry)
        for (venue, variant), own in rivals.items():
            proofs = [entry for entry in own if entry.role == Role.PROOF]
            if {entry.status for entry in own} == {Status.SKIPPED}:
                yield f"{self.named(venue, variant)} did not run"
            elif any(e.is_unchecked and e.status == Status.PASS for e in proofs) or (
                venue in compared and not any(e.vouches or e.is_objection for e in proofs)
            ):
                yield f"{self.named(venue, variant)} is unchecked"
            else:
                run = {entry.place for entry in proofs if entry.status != Status.SKIPPED}
                named = (e.place for e in proofs if (venue, e.place) in met and e.place not in run)
                yield from (f"{self.named(venue, variant)} skipped {place}" for place in named)

    def doubts(self) -> list[str]:
        """All that stands between a run without failures and `OK`."""
        inconclusive = [f"{place} is inconclusive" for place in self.places(Status.INCONCLUSIVE)]
        partial = (e for e in self.entries if e.leaves_items and e.status == Status.PASS)
        left = [f"{self.named(e.venue, f'{e.variant} {e.place}')} left items out" for e in partial]
        found = [*self.unmet(), *inconclusive, *self.overlooked(), *left]
        return list(dict.fromkeys(found)) if self.entries else ["there are no results"]

    def conclude(self, strict: bool = False) -> Conclusion:
        counts = (
            ", ".join(f"{n} {status}" for status, n in self.counts.most_common()) or "no results"
        )
        if failures := self.places(Status.FAIL, Status.ERROR):
            return Conclusion(1, f"FAILED: {counts} ({first_few(failures, MOST_TOLD)})")
        if strict and (undecided := self.places(Status.INCONCLUSIVE, Status.SKIPPED)):
            return Conclusion(
                1, f"FAILED under --strict: {counts} ({first_few(undecided, MOST_TOLD)})"
            )
        if doubts := self.doubts():
            code = 3 if self.unmet() or not self.entries or strict else 0
            return Conclusion(code, f"NOT PROVEN ({first_few(doubts, MOST_TOLD)}): {counts}")
        unchecked = list(dict.fromkeys(e.variant for e in self.entries if e.is_unchecked))
        remark = f" (unchecked: {first_few(unchecked, MOST_TOLD)})" if unchecked else ""
        return Conclusion(0, f"OK: {counts}{remark}")

    def notes(self) -> list[str]:
        """What goes before the last line."""
        lines = [f"skipped {device}: {why}" for device, why in self.absences.items()]
        if any(entry.is_unchecked for entry in self.entries):
            lines.append("unchecked: no check or assertion showed that it agrees with the baseline")
        return lines
