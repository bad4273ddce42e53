"""For a lossy variant: the error that each module adds to the baseline's inputs."""

import torch

from ...core.results import Result
from ...judge.elements import distance
from .differences import MOST_PLOTTED
from .followers import Substituter
from .places import MOST_SHOWN, Place, answer, name_of_place
from .subject import Subject
from .tape import LEAVES, Entry, Tape, Taped, sample_distance

SAME_VALUE = 0.5  # The furthest that a module's output may be from the baseline's, to be its like.


class Ranker(Substituter):
    def __init__(self, baseline: Taped) -> None:
        super().__init__(baseline, {}, set())
        self.outputs: dict[int, list[Entry]] = {}
        for entry in baseline.by_key.values():
            if entry.operator == LEAVES:
                self.outputs.setdefault(entry.count, []).append(entry)

    def meet(self, entry: Entry, tensor: torch.Tensor) -> torch.Tensor | None:
        def apart(theirs: Entry) -> float:
            """Its namesake's, unless a norm was folded in and another is much nearer."""
            assert entry.sample is not None and theirs.sample is not None
            found = sample_distance(entry.sample, theirs.sample)
            return found / 2 if theirs.key == entry.key else found

        if entry.operator != LEAVES or entry.value or not tensor.is_floating_point():
            return None
        theirs = min(self.outputs.get(entry.count, ()), key=apart, default=None)
        if not theirs or apart(theirs) > SAME_VALUE:
            return None
        given = self.substitute(entry, tensor, theirs)
        assert given is not None
        given = given.view(tensor.shape)
        entry.error = distance(given, tensor.cpu()) / (distance(given) or 1)
        return given


def rank_layers(result: Result, subject: Subject, tape: Tape) -> None:
    run, errors = (
        subject.record(subject.sides.variant, Ranker(subject.taped(tape))),
        dict[str, Entry](),
    )
    for entry in run.entries:
        if entry.stands_for and entry.error >= errors.get(entry.key[0], entry).error:
            errors[entry.key[0]] = entry
    places = [
        Place(
            where=path,
            kind=run.classes[path],
            line=entry.site.line,
            source=entry.site.source,
            operator=entry.parents[0].operator if entry.parents else "",
            error=entry.error,
        )
        for path, entry in sorted(errors.items(), key=lambda item: -item[1].error)
        if entry.error
    ]
    rows = [f"{place['error']:8.2%} {name_of_place(place)}" for place in places[:MOST_SHOWN]]
    title = f"the error that each adds to the baseline's inputs, of {len(places)} modules:"
    doubt = None if places else "no module gives a value that is near the baseline's but not equal"
    sentence = f"{name_of_place(places[0])} adds most: {places[0]['error']:.2%}" if places else ""
    found = answer(result, sentence, places, doubt, [title, *rows] if places else [])
    found["errors"] = [(k or "model", entry.error) for k, entry in errors.items()][:MOST_PLOTTED]
