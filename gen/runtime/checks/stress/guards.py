"""Giving tensors memory that lies between guard bands, and poisoning what is not written."""

import contextlib
import math
from collections.abc import Container, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from ...core.prepared import Prepared
from ...core.sites import Site, callers
from ...script.report import counted
from ...values.kinds import INTEGERS, bits_of, flagged_like, is_plain
from ...values.signatures import operator_name, tensors_among
from ...values.snapshot import point_at
from ...values.trees import tensors_in
from ..equivalence.noise import OperatorWatch
from ..equivalence.observation import UPSTREAM

BEFORE, INSIDE, AFTER = "before the start of", "inside", "past the end of"
# A band is as long as its tensor, within these bytes. Whole ones keep a tensor's alignment.
NARROWEST_BAND, WIDEST_BAND = 2**13, 2**20
MOST_GUARDED_BYTES = 2**28  # Then those that are freed are checked and let go.
Zone = tuple[int, str]  # A tensor's number, and one of the three.


class Poison(NamedTuple):
    """Integers get a 1 in its place, which is safe as an index."""

    value: float = 0  # An infinity stands for the largest number.
    zones: Container[Zone] | None = None  # By default, all.
    spared: int = 0  # So many of a zone's first elements, counted from the tensor, stay zero.


@dataclass
class Guarded:
    name: str
    shape: list[int]
    bands: dict[str, torch.Tensor]  # Each in the order of its addresses.
    saved: dict[str, torch.Tensor]
    alive: StorageWeakRef

    def damage(self) -> str | None:
        for side, band in self.bands.items():
            if not torch.equal(now := bits_of(band), old := bits_of(self.saved[side])):
                places = (now != old).nonzero()[:, 0]
                reach = len(band) - int(places[0]) if side == BEFORE else int(places[-1]) + 1
                return f"it writes up to {counted(reach, 'element')} {side} {self}"
        return None

    def __str__(self) -> str:
        return self.name.replace("{shape}", str(self.shape), 1)


class Guard(OperatorWatch):
    def __init__(self, poison: Poison) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.poison, self.is_working, self.is_paused = poison, False, False
        self.held: dict[int, Guarded] = {}  # By their storages' addresses.
        self.every: list[Guarded] = []
        self.zones: dict[Zone, int] = {}  # With their lengths.
        self.damages: list[str] = []
        self.unswept = 0

    def fill(self, zone: Zone, part: torch.Tensor) -> None:
        value, zones, spared = self.poison
        self.zones[zone], size = len(part), part.element_size()
        if part.is_complex() or (part.is_floating_point() and size > 1):
            value = (
                math.copysign(torch.finfo(part.dtype).max, value) if math.isinf(value) else value
            )
        else:
            part, value = part.view(INTEGERS[size]), bool(value)
        part.zero_()
        if value and (zones is None or zone in zones):
            (part[: len(part) - spared] if zone[1] == BEFORE else part[spared:]).fill_(value)

    def new_home(self, tensor: torch.Tensor, name: str, is_unwritten: bool) -> torch.UntypedStorage:
        old, size, number = tensor.untyped_storage(), tensor.element_size(), len(self.every)
        width = min((old.nbytes() // NARROWEST_BAND + 1) * NARROWEST_BAND, WIDEST_BAND)
        counts = [width // size, math.ceil(old.nbytes() / size), width // size]
        whole = torch.empty(sum(counts), dtype=tensor.dtype, device=tensor.device)
        parts = dict(zip((BEFORE, INSIDE, AFTER), whole.split(counts), strict=True))
        home: torch.UntypedStorage = whole.untyped_storage()[width : width + old.nbytes()]
        if not is_unwritten:
            del parts[INSIDE]
            home.copy_(old)
        for side, part in parts.items():
            self.fill((number, side), part)
        parts.pop(INSIDE, None)
        saved = {side: band.clone() for side, band in parts.items()}
        self.every.append(Guarded(name, list(tensor.shape), parts, saved, StorageWeakRef(home)))
        self.held[home.data_ptr()] = self.every[-1]
        self.unswept += whole.nbytes
        return home

    def rehome(self, named: list[tuple[str, torch.Tensor]], is_unwritten: bool = False) -> None:
        """Those that share their memory go on sharing it."""
        homes: dict[int, tuple[torch.UntypedStorage, object]] = {}
        for name, tensor in named:
            if is_plain(tensor) and (old := tensor.untyped_storage()).data_ptr() not in self.held:
                # One with no elements has no address, and a write to it would be a crash.
                if (key := old.data_ptr() or id(tensor)) not in homes:
                    homes[key] = self.new_home(tensor, name, is_unwritten), old
                move_house(tensor, homes[key][0], place_in_storage(tensor))
        if self.unswept > MOST_GUARDED_BYTES:
            self.sweep([home for home, one in self.held.items() if one.alive.expired()])

    def sweep(self, homes: list[int]) -> None:
        self.unswept = 0
        for one in map(self.held.pop, homes):
            self.damages += filter(None, [one.damage()])
            one.bands, one.saved = {}, {}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        given = tensors_among([*args, *(kwargs := kwargs or {}).values()])
        if self.is_paused:
            return func(*args, **kwargs)
        if func.namespace != "aten" and given and all(map(is_plain, given)):
            key = getattr(torch._C.DispatchKey, given[0].device.type.upper())
            with self:  # So that what a custom operator allocates is seen too.
                output = func.redispatch(torch._C.DispatchKeySet(key), *args, **kwargs)
        else:
            output = with_room_to_grow(func, args, kwargs)
        known = {one.untyped_storage().data_ptr() or None for one in given if is_plain(one)}
        made = [one for one in tensors_among(output) if is_plain(one)]
        if made := [one for one in made if one.untyped_storage().data_ptr() not in known]:
            site, operator = Site("", *callers()[0]), operator_name(func)
            name = f"the tensor {{shape}} from {operator}" if self.is_working else UPSTREAM
            name += f", at {site.source}: {site.line}" if site.number and self.is_working else ""
            # What is shared with other code, as by from_numpy, must stay where it is.
            made = [one for one in made if one.untyped_storage().resizable()]
            self.rehome([(name, one) for one in made], "empty" in operator)
        return output

    @contextlib.contextmanager
    def around_work(self, prepared: Prepared) -> Iterator[None]:
        inputs, self.is_paused = prepared.inputs, True
        named = [(f"the weight {k}", v) for k, v in prepared.weights.copied_state().items()]
        for name, value in (inputs.derived | inputs.shared | inputs.arguments).items():
            named += tensors_in(value, f"the input {name}").items()
        for name, tensor in reversed(named := [(f"{k} {{shape}}", v) for k, v in named]):
            if known := is_plain(tensor) and self.held.get(tensor.untyped_storage().data_ptr()):
                known.name, known.shape = name, list(tensor.shape)
        self.rehome([*named, *tensors_in(prepared.movable(), "a tensor {shape} ").items()])
        self.is_working, self.is_paused = True, False
        try:
            yield
        finally:
            self.is_working = False


def place_in_storage(tensor: torch.Tensor) -> Any:
    return tensor.storage_offset(), tensor.shape, tensor.stride()


def move_house(tensor: torch.Tensor, home: torch.UntypedStorage, place: Any) -> None:
    point_at(tensor, flagged_like(tensor.detach().new_empty(0).set_(home, *place), tensor))


def with_room_to_grow(func: Any, args: Any, kwargs: Any) -> Any:
    """Memory between bands cannot grow, so a tensor that an operator resizes leaves them."""
    own = func._schema.arguments if func._schema.is_mutable else ()
    given = dict(zip((one.name for one in own), args, strict=False)) | kwargs
    written = tensors_among([given.get(one.name) for one in own if one.is_write])
    places = [(one, place_in_storage(one)) for one in written if is_plain(one)]
    try:
        return func(*args, **kwargs)
    except RuntimeError as error:
        if "not resizable" not in str(error):
            raise
    for tensor, place in places:
        move_house(tensor, tensor.untyped_storage().clone(), place)
    return func(*args, **kwargs)
