"""Finding what a variant reaches outside its own copies, and setting that up for each run."""

import contextlib
import time
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from typing import Any

from ..values.copying import Copier
from ..values.futures import wait_for_futures
from ..values.snapshot import Snapshot
from .devices import seed_all, synchronize
from .draw import Draw
from .errors import FAILURES, Refusal
from .outside import Surroundings, shaken_copies
from .patches import noting_patches
from .prepared import Prepared
from .scope import evaluate
from .touches import Touched, TouchWatch, graph_leaves


def call_watched(prepared: Prepared, draw: Draw, watch: TouchWatch) -> tuple[object, float]:
    """One eager call: its output, and its seconds without the watch's."""
    variant, usual = prepared.variant, prepared.watcher

    def watching() -> contextlib.AbstractContextManager[None]:
        watch.give([prepared.weights.copies(), prepared.scope, prepared.inputs.arguments])
        return watch.watching(call_watched.__code__)

    prepared.watcher = watching
    try:
        prepared.load_inputs(draw)
    finally:
        prepared.watcher = usual
    scope = prepared.scope | prepared.inputs.arguments
    seed_all(draw.seed + 2)
    patches = noting_patches(prepared.conditions.switches)
    with prepared.entered(), patches, prepared.conditions.autocast(), watching():
        began = time.perf_counter()
        output = variant.call(*(scope[name] for name in variant.arguments()))
        wait_for_futures(output)
        synchronize(prepared.device)
        seconds = time.perf_counter() - began - watch.own_seconds
        if isinstance(output, Coroutine):
            output.close()
        for stage in prepared.later_stages():
            output = evaluate(stage, prepared.scope | {"output": output})
            synchronize(prepared.device)
        for leaf in graph_leaves(output):
            watch.touch(leaf)
    return output, seconds


@dataclass
class Discovery:
    """Of one prepared variant. It is watched once in each grad mode."""

    surroundings: Surroundings
    watched: set[bool] = field(default_factory=set)  # Whether with a backward.
    matched: set[bool] = field(default_factory=set)
    written: list[Touched] = field(default_factory=list)  # Neither weights nor state.
    first_call: tuple[Draw, object] | None = None  # With its output.
    untold: BaseException | None = None  # What the watched call alone raised.
    seconds: float = 0

    def note_use(self, prepared: Prepared) -> None:
        self.surroundings.used[prepared.weights.outside] = None

    def reset(self, prepared: Prepared) -> None:
        self.surroundings.put_back()
        prepared.initial.restore()

    def output_again(self, prepared: Prepared, draw: Draw) -> object:
        self.make_ready(prepared, draw)
        return call_watched(prepared, draw, TouchWatch(False))[0]

    def sort(self, prepared: Prepared, draw: Draw, touched: list[Touched]) -> None:
        """Into weights, state and constants.

        State moves with every call. What a second call leaves as the first left it is a cache or
        scratch space, and must stay: putting it back could part it from its key.
        """
        outside, scratch = prepared.weights.outside, self.surroundings.scratch
        written = {
            one: Snapshot(one.holder)
            for one in touched
            if not one.is_weight and one.before.changed()
        }
        with contextlib.suppress(*FAILURES):
            if written:
                call_watched(prepared, draw, TouchWatch(False))
        for one in touched:
            if one.is_weight or (one in written and written[one].changed()):
                outside.keep(one)
            elif one not in written:
                outside.constants[id(one.holder)] = one
            if one in written and id(one.holder) not in scratch:
                self.written.append(one)
                scratch[id(one.holder)] = one

    def recurs(self, prepared: Prepared, draw: Draw) -> bool:
        """A failure that does is the watch's, or the run that follows will tell it."""
        try:
            call_watched(prepared, draw, TouchWatch(False))
        except FAILURES:
            return prepared.device.type not in draw.supervisor.lost
        return False

    def look(self, prepared: Prepared, draw: Draw, backward: bool) -> None:
        weights, key = prepared.weights, (prepared.name, backward)
        if backward in self.watched or key in self.surroundings.self_contained:
            return
        self.watched.add(backward)
        self.reset(prepared)
        prepared.with_backward, watch = backward, TouchWatch(bool(prepared.settings.widen))
        try:
            output, seconds = call_watched(prepared, draw, watch)
            if not watch.touched:
                self.surroundings.self_contained.add(key)
            if len(self.watched) == 1 and not watch.widens:
                self.seconds = seconds
                is_plain = prepared.backend.name == "eager" and not (prepared.trains or draw.shake)
                if is_plain and prepared.is_compared:
                    self.first_call = draw, Copier().tree(output)
        except FAILURES as error:
            self.untold = None if self.recurs(prepared, draw) else error
        self.note_use(prepared)
        if not watch.widens:
            self.sort(prepared, draw, watch.touched)
        for one in watch.touched if watch.widens else ():
            weights.outside.keep(one) if one.is_weight else weights.outside.widened.append(one)
        # A wrapper's closure holds the model's own copies, which keep their names.
        for name, tensor in weights.outside_state().items():
            if tensor in weights.aliases:
                weights.matched.setdefault(name, weights.aliases[tensor])

    def baseline_of(self, prepared: Prepared, draw: Draw) -> Prepared | None:
        """Once it has been watched too. Its own results tell if it cannot be."""
        baseline = None
        with contextlib.suppress(*FAILURES):
            if prepared.baseline and prepared.is_compared and self.surroundings.are_paired:
                (found := prepared.baseline()).discovery.look(found, draw, prepared.with_backward)
                baseline = found
        prepared.announce()
        return baseline

    def shake(self, prepared: Prepared, baseline: Prepared, shake: Callable[[Any], None]) -> None:
        """The constants that are left, as they were not made from the draw."""
        baseline.initial.restore()
        shaken, own = shaken_copies(baseline.weights.state(), shake), prepared.weights.state()
        prepared.weights.unshaken = [name for name in shaken if name not in own]
        for name in shaken.keys() & own.keys():
            if own[name].shape == shaken[name].shape:
                own[name].detach().copy_(shaken[name])

    def make_ready(self, prepared: Prepared, draw: Draw) -> None:
        if not prepared.variant.side.is_one_process:  # FSDP's passing weights would seem outside.
            prepared.share.settle(prepared)
            return self.reset(prepared)
        weights, baseline = prepared.weights, self.baseline_of(prepared, draw)
        if prepared.is_compared or prepared.with_backward or self.surroundings.are_borrowed:
            self.look(prepared, draw, prepared.with_backward)
        self.reset(prepared)
        if error := self.untold:
            self.untold = None
            raise error
        for one in self.written if baseline else ():
            if baseline and id(one.holder) in baseline.weights.outside.constants:
                one.put_back()
                raise Refusal(f"it overwrites {one.name}, which the baseline only reads")
        if baseline and prepared.with_backward not in self.matched:
            self.matched.add(prepared.with_backward)
            if weights.unmatched_in(baseline.weights):
                baseline.initial.restore()
                weights.match(baseline.weights)
        self.note_use(prepared)
        if draw.shake:
            self.shake(prepared, baseline or prepared, draw.shake)
        if prepared.settings.widen:
            weights.outside.widen()
