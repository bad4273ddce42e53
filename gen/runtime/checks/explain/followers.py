"""The runs of a search: the baseline's onto a tape, and others that follow that tape."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch

from ...judge.evidence import rounding_of
from ...judge.yardstick import tolerance_of
from .recorder import Recorder
from .tape import Entry, EntryKey, Stored, Tape, Taped, sample_distance

RegionOrigins = frozenset[tuple[object, ...]]
RIVALS = 3  # Values with like samples, such as those that are nearly all zeros.


def ancestry(starts: Iterable[Entry], is_open: Callable[[Entry], bool]) -> set[Entry]:
    """They, and all that they were made from through open entries alone."""
    found = set(waiting := list(starts))
    while waiting:
        for parent in waiting.pop().parents:
            if parent not in found and is_open(parent):
                found.add(parent)
                waiting.append(parent)
    return found


def origins_of(region: Iterable[Entry]) -> RegionOrigins:
    return frozenset(entry.origin for entry in region if entry.computes)


class BaselineRecorder(Recorder):
    def __init__(self, tape: Tape) -> None:
        super().__init__()
        self.tape = tape
        self.by_key: dict[EntryKey, Entry] = {}

    def meet(self, entry: Entry, tensor: torch.Tensor) -> None:
        assert entry.sample is not None
        entry.value = entry.value or self.tape.keep(tensor, entry.sample)
        self.by_key[entry.key] = entry


@dataclass(frozen=True)
class Pattern:
    """A proven mistake, which the same code will make elsewhere too."""

    ours: tuple[object, ...]
    theirs: tuple[object, ...]
    our_region: RegionOrigins
    their_region: RegionOrigins


class Substituter(Recorder):
    """Gives chosen entries the baseline's values."""

    def __init__(
        self,
        baseline: Taped,
        chosen: dict[EntryKey, Entry],
        kept: set[EntryKey] | None = None,
    ) -> None:
        """The `kept`, by default all, have their own values taped first."""
        super().__init__()
        self.baseline, self.tape, self.chosen, self.kept = baseline, baseline.tape, chosen, kept

    def substitute(self, entry: Entry, tensor: torch.Tensor, theirs: Entry) -> torch.Tensor | None:
        assert theirs.value and entry.sample is not None
        is_alike = theirs.count == entry.count
        if not (is_alike or entry.is_border):
            return None
        entry.value, entry.stands_for = theirs.value, theirs
        entry.error = sample_distance(entry.sample, theirs.value.sample) if is_alike else 1
        if self.kept is None or entry.key in self.kept:
            entry.own = self.tape.write(tensor, entry.sample)
        return self.tape.read(theirs.value).view(theirs.shape)

    def meet(self, entry: Entry, tensor: torch.Tensor) -> torch.Tensor | None:
        theirs = self.chosen.get(entry.key)
        return self.substitute(entry, tensor, theirs) if theirs else None


class AligningRecorder(Substituter):
    """Also gives each value that is the baseline's but for rounding the baseline's very bits.

    So every region runs on the baseline's inputs, and what it inherits is not blamed on it.
    """

    def __init__(
        self,
        baseline: Taped,
        chosen: dict[EntryKey, Entry],
        rounding: float,
        is_tight: bool = False,
        patterns: Iterable[Pattern] = (),
    ) -> None:
        super().__init__(baseline, chosen)
        self.rounding, self.is_tight, self.patterns = rounding, is_tight, list(patterns)
        self.reached: set[Stored | None] = set()
        self.borders: dict[EntryKey, Stored | None] = {}

    def tolerance(self, stored: Stored) -> float:
        if not (own := tolerance_of(stored.dtype)):
            return 0
        return self.rounding if self.is_tight else max(own, self.rounding)

    def has(self, theirs: Entry) -> bool:
        """Whether this run had that value, at the same border if it has that too."""
        if theirs.value is None:
            return False
        if theirs.key in self.borders:
            return self.borders[theirs.key] is theirs.value
        return theirs.value in self.reached

    def match(self, entry: Entry, tensor: torch.Tensor) -> torch.Tensor | None:
        assert entry.sample is not None
        twin = self.baseline.by_key.get(entry.key)
        rivals = self.tape.nearest(entry.count, entry.sample, RIVALS)
        if twin and twin.value and torch.equal(twin.value.sample, entry.sample):
            rivals.insert(0, twin.value)
        for stored in dict.fromkeys(rivals):
            share, error = self.tolerance(stored), sample_distance(entry.sample, stored.sample)
            if stored.count != entry.count or error > 2 * share:
                continue
            theirs, ours = self.tape.read(stored).view(tensor.shape), tensor.cpu()
            if ours.dtype == theirs.dtype and torch.equal(ours, theirs):
                entry.value = stored
                return None
            wide = torch.promote_types(torch.promote_types(ours.dtype, theirs.dtype), torch.float)
            if torch.allclose(ours.to(wide), theirs.to(wide), share, share * stored.typical, True):
                entry.value, entry.error = stored, error
                return theirs if entry.computes and rounding_of(ours.dtype) else None
        return None

    def counterpart(self, entry: Entry) -> Entry | None:
        """By a pattern, if all that is wrong since the baseline's values fits it."""
        for pattern in [p for p in self.patterns if p.ours == entry.origin]:
            if origins_of(ancestry([entry], lambda e: not e.value)) == pattern.our_region:
                ready = [
                    theirs
                    for theirs in self.baseline.by_key.values()
                    if theirs.origin == pattern.theirs
                    and theirs.count == entry.count
                    and not self.has(theirs)
                    and self.is_next(theirs, pattern.their_region)
                ]
                named = [theirs for theirs in ready if theirs.key[0] == entry.key[0]]
                return min(named or ready, key=lambda e: unlikeness(entry, e), default=None)
        return None

    def is_next(self, theirs: Entry, region: RegionOrigins) -> bool:
        def is_open(entry: Entry) -> bool:
            strangers.append(not self.has(entry) and entry.computes and entry.origin not in region)
            return not (self.has(entry) or strangers[-1])

        strangers: list[bool] = []
        ancestry([theirs], is_open)
        return not any(strangers)

    def meet(self, entry: Entry, tensor: torch.Tensor) -> torch.Tensor | None:
        given = super().meet(entry, tensor)
        if not entry.value:
            given = self.match(entry, tensor)
        if not entry.value and (theirs := self.counterpart(entry)):
            given = self.substitute(entry, tensor, theirs)
        self.reached.add(entry.value)
        if entry.is_border:
            self.borders[entry.key] = entry.value
        return given


def unlikeness(ours: Entry, theirs: Entry) -> float:
    """Their distance; or, as a wrong sign or scale leaves the direction, at most 0.3 by that."""
    if ours.sample is None or theirs.sample is None or ours.count != theirs.count:
        return 2
    cosine = float(torch.cosine_similarity(ours.sample, theirs.sample, 0, 1e-300))
    return min(sample_distance(ours.sample, theirs.sample), 1.3 - abs(cosine))
