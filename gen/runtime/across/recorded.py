"""A recording as a side: it answers each errand with what the baseline once answered."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

from ..checks.distribution.sampling import samples_of_calls
from ..checks.equivalence.observation import Observation
from ..checks.equivalence.referee import observe_noisily
from ..checks.equivalence.reference import Trial, observe_side
from ..checks.equivalence.second_looks import constants_on
from ..checks.generation.steps import logits_on
from ..checks.per_variant import filled_on
from ..checks.quality import next_output
from ..checks.through_data import start_side
from ..core.declaration import Declaration
from ..core.draw import Draw
from ..core.errors import FAILURES, Limit, Refusal, Skip, as_told
from ..core.lineup import Lineup, output_of_one_call, settings_of_side
from ..core.settings import Settings
from ..core.side import Answer, Side
from ..values.trees import ATOMS
from .first_values import drawn_names_on, items_on, modes_on
from .matching import inventory_on, lightened, received, samples_on, uses_on
from .shelf import Shelf

# These words, and how key_of spells the arguments, are part of a recording's format.
ERRANDS: dict[Callable[..., Any], str] = {
    observe_side: "observation",
    observe_noisily: "noisy observation",
    constants_on: "constants",
    inventory_on: "weights",
    uses_on: "uses",
    drawn_names_on: "drawn weights",
    items_on: "count of items",
    modes_on: "modes",
    samples_on: "random numbers",
    start_side: "start",
    next_output: "next output",
    output_of_one_call: "output",
    logits_on: "logits",
    samples_of_calls: "samples",
    filled_on: "measure",
    settings_of_side: "settings",
}
PRECISION = ("dtype", "autocast", "amp", "half", "tf32", "memory_format", "widen")


def spelled_argument(value: object) -> object:
    if isinstance(value, Draw):
        return [value.title, value.seed]
    if isinstance(value, Trial):  # Its draw tells its number and its history.
        own = {f.name: getattr(value, f.name) for f in fields(value) if f.name != "number"}
        told = {k: v for k, v in own.items() if v and type(v) in ATOMS}
        return told | ({"given": True} if "given" in own else {})
    if isinstance(value, Settings):
        return {name: getattr(value, name) for name in PRECISION if getattr(value, name)}
    if isinstance(value, Declaration):
        return value.name
    return value if type(value) in ATOMS else None


def key_of(errand: Callable[..., Any], lineup: Lineup, args: tuple[object, ...]) -> object:
    told = list(map(spelled_argument, args))
    while told and not told[-1]:
        told.pop()
    return [ERRANDS[errand], lineup.case.device.partition(":")[0], lineup.case.title, *told]


@dataclass(kw_only=True)
class RecordedSide(Side):
    shelf: Shelf
    title: str
    stand_in: str
    names: dict[str, str]  # Ours for weights, by the recording's.
    is_here = is_live = has_our_code = False
    void = ("asserts", "min_speedup")

    def visit(self, errand: Callable[..., Answer], lineup: Any, name: str, *args: object) -> Any:
        if errand not in ERRANDS or not self.shelf.has(key := key_of(errand, lineup, args)):
            what = ERRANDS.get(errand, "times")
            raise Limit(f"{self.title} holds no such {what}; record the spec as it is now")
        kind, found = self.shelf.decode(self.shelf.index(key))
        if kind != "answer":
            raise (Skip if kind == "skipped" else Refusal)(found)
        if isinstance(found, Observation):
            return received(found, self.names, lineup.prepared(name))
        return found

    def hold(self, make: Callable[..., Answer], lineup: Any, name: str, *args: object) -> Any:
        return None


class RecordingSide(RecordedSide):
    """It runs the baseline, and answers from what it has saved, which shows that this opens."""

    is_here = wants_all = True

    def visit(self, errand: Callable[..., Answer], lineup: Any, name: str, *args: object) -> Any:
        if errand in ERRANDS:
            try:
                kind, found = "answer", errand(lineup, name, *args)
            except FAILURES as error:
                told = as_told(error)
                kind, found = "skipped" if isinstance(told, Skip) else "error", str(told)  # type: ignore[assignment]
            if isinstance(found, Observation):
                lightened(found, lineup.prepared(name))
            self.shelf.put(key_of(errand, lineup, args), self.shelf.encode((kind, found)))
        return RecordedSide.visit(self, errand, lineup, name, *args)

    def hold(self, make: Callable[..., Answer], lineup: Any, name: str, *args: object) -> Any:
        return make(lineup, name, *args)
