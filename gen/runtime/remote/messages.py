"""An errand as bytes. What cannot be sent goes as the way to make it again."""

import gc
import io
import itertools
import pickle
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from ..checks.equivalence.training import equivalence_of
from ..core.case import THE_CASE, Case
from ..core.declaration import Declaration
from ..core.draw import Draw
from ..core.lineup import Lineup
from ..core.session import Session
from ..core.settings import Settings
from ..core.side import Remake, noting
from ..values.trees import ATOMS


class Packer(pickle.Pickler):
    def __init__(self, file: io.BytesIO, outbox: "Outbox") -> None:
        super().__init__(file, protocol=4)
        self.outbox = outbox

    def persistent_id(self, value: Any) -> object:
        if isinstance(value, Declaration):
            return "check", value.name
        if isinstance(value, Settings):
            return "settings", {k: v for k, v in vars(value).items() if k != "context"}
        if isinstance(value, Lineup):
            return "lineup", value.case, value.is_eager
        if not isinstance(way := getattr(value, "remake", value), Remake):
            assert not isinstance(value, (Case, Draw)), "nothing tells how it was made"
            return None
        if way is THE_CASE:
            return "case", value.number, value.values, value.device
        return "made", self.outbox.number(way), way.make, way.args


@dataclass
class Outbox:
    """The other process keeps what it has made for as long as this one keeps its own."""

    numbers: weakref.WeakKeyDictionary[Remake, int] = field(
        default_factory=weakref.WeakKeyDictionary
    )
    counter: "itertools.count[int]" = field(default_factory=itertools.count)

    def number(self, way: Remake) -> int:
        return self.numbers.setdefault(way, next(self.counter))

    def pack(self, value: object) -> tuple[bytes, set[int]]:
        Packer(file := io.BytesIO(), self).dump(value)
        return file.getvalue(), set(self.numbers.values())


class Unpacker(pickle.Unpickler):
    def __init__(
        self,
        packed: bytes,
        session: Session,
        case_for: Callable[..., Case],
        variant: str,
        made: dict[int, object],
    ) -> None:
        super().__init__(io.BytesIO(packed))
        self.scenario, self.case_for, self.variant, self.made = (
            session.scenario,
            case_for,
            variant,
            made,
        )

    def persistent_load(self, told: Any) -> object:
        match told:
            case "check", name:
                checks = *self.scenario.checks, equivalence_of(self.scenario)
                return next(check for check in checks if check.name == name)
            case "settings", fields:
                return replace(self.case.settings(self.variant), **fields)
            case "lineup", case, is_eager:
                return Lineup(case, is_eager)
            case "made", number, make, args:
                if number not in self.made:
                    self.made[number] = found = make(*args)
                    if hasattr(found, "__dict__"):  # It may be sent on, to ranks.
                        noting(found, make, *args)
                return self.made[number]
        self.case: Case = self.case_for(*told[1:])
        return self.case


def forget_all_but(made: dict[int, object], kept: set[int]) -> None:
    # A case and its variants refer to each other, and may hold copies of a large model.
    if [1 for number in made.keys() - kept if not isinstance(made.pop(number), Draw)]:
        gc.collect()


def packed_answer(answer: object) -> object:
    if type(answer) in ATOMS - {bytes}:  # As between timed blocks, where torch.save is slow.
        return answer
    torch.save(answer, file := io.BytesIO(), pickle_protocol=4)
    return file.getvalue()


def unpacked_answer(packed: object) -> Any:
    return torch.load(io.BytesIO(packed), weights_only=False) if type(packed) is bytes else packed
