"""Monte Carlo arithmetic: running work so that each of its roundings may fall otherwise."""

import contextlib
import functools
import math
import random
import re
import sys
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from ...core.draw import Draw
from ...judge.elements import CHUNK
from ...judge.evidence import OF_A_ROUNDING, ROUNDING, rounding_of
from ...values.copying import Copier, whole_storage
from ...values.kinds import bits_of, cast_dtype, is_plain
from ...values.signatures import tensors_among, written_by
from ...values.trees import tensors_in

# Operators that only make, move, count or choose values. Their backward may look for those very values.
EXACT_OPERATORS = re.compile(
    r"_?(clone|copy|cat|stack|flip|roll|repeat\w*|\w*pad\w*|tri[lu]|where|neg|abs|sign?|sgn|relu"
    r"|index|index_select|index_put|gather|scatter|take|masked_\w+|embedding|unsafe_\w+|\w+_copy"
    r"|a?(min|max)(imum)?|aminmax|arg\w+|clamp\w*|topk|sort|kthvalue|(nan)?median|mode|cumm(in|ax)"
    r"|\w*max_pool\w*|unique\w*|eq|ne|[gl][te]|is\w+|equal|any|all|nonzero|floor|ceil|round|trunc"
    r"|fill|zero|histc|histogram|set|resize\w*|new_\w+|\w+_like|local_scalar_dense|(select|slice)_\w+)_?"
)
LONG_SUM = 2048  # From so many terms on, a plain loop in float32 errs by more than a rounding.
OFF_ZERO = 1e-30  # Crosses a kink at zero, and is lost in all else.


@functools.cache
def noise_table(device: torch.device) -> torch.Tensor:
    drawn = torch.Generator().manual_seed(0)
    return torch.randn(8 * CHUNK, generator=drawn, dtype=torch.float, device="cpu").to(device)


def can_move(tensor: torch.Tensor) -> bool:
    is_lazy = tensor.is_conj() or tensor.is_neg()
    is_wide = rounding_of(tensor.dtype) > 0 and tensor.element_size() > 1
    return is_plain(tensor) and is_wide and not is_lazy and tensor.numel() > 0


def counts_things(tensor: torch.Tensor) -> bool:
    """Whether it holds flags, counts, positions or their halves, on which arithmetic is exact."""
    first = 2 * tensor[(0,) * tensor.dim()].item()
    if not (isinstance(first, float) and first.is_integer()):
        return False
    most = rounding_of(tensor.dtype) ** -0.5
    return bool(((tensor % 0.5 == 0) & (tensor.abs() <= most)).all())


@functools.cache
def arithmetic_of(func: Any) -> tuple[bool, bool]:
    """Whether an operator rounds, and whether it may sum."""
    if (name := func.overloadpacket.__name__) == "_to_copy":
        return True, False
    if "c10d" in func.namespace:  # A collective writes to tensors that its schema does not name.
        return False, False
    is_pointwise = torch.Tag.pointwise in func.tags or "foreach" in name
    return not (func.is_view or EXACT_OPERATORS.fullmatch(name)), not is_pointwise


class OperatorWatch(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Or the first operator would import it, which takes seconds.

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            if "torch._dynamo" in sys.modules:
                stack.enter_context(torch.compiler.set_stance("force_eager"))
            with self:
                yield


class Noise(OperatorWatch):
    """Moves what each operator is given by one rounding of its dtype, and a sum's result too."""

    def __init__(self, seed: int, rounding: float = 0) -> None:
        """`rounding` stands in for a precision that the tensors' dtypes do not show."""
        super().__init__()  # type: ignore[no-untyped-call]
        self.places, self.rounding = random.Random(seed), rounding

    def size_for(self, dtype: torch.dtype, terms: int) -> float:
        """A 16-bit type's sums are taken in float32."""
        rounding = max(rounding_of(dtype), self.rounding)
        in_sums = min(rounding, ROUNDING[torch.float32]) * math.sqrt(terms / LONG_SUM)
        return OF_A_ROUNDING * max(rounding, in_sums)

    def shake(self, flat: torch.Tensor, size: float, by_value: bool = False) -> None:
        """In place. `by_value` keeps equal values equal."""
        table, first = noise_table(flat.device), self.places.randrange(CHUNK)
        for piece in (torch.view_as_real(flat).flatten() if flat.is_complex() else flat).split(
            CHUNK
        ):
            noise = table[self.places.randrange(len(table) - CHUNK) :][: len(piece)]
            if by_value:
                noise = table[(bits_of(piece).long() + first) % (len(table) - 1)]
            moved = torch.addcmul(piece, piece, noise.to(piece.dtype), value=size)
            piece.copy_(moved if moved.sum().isfinite() else moved.where(moved.isfinite(), piece))

    def moved(self, tensor: torch.Tensor, size: float) -> torch.Tensor:
        self.shake(whole_storage(fresh := tensor.clone()), size)
        return fresh

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        (rounds, sums), kwargs = arithmetic_of(func), kwargs or {}
        given = list(filter(can_move, tensors_among([*args, *kwargs.values()]) if rounds else ()))
        if not given:
            return func(*args, **kwargs)
        wanted = kwargs.get("dtype") or torch.float
        sums &= (
            wanted.is_floating_point or wanted.is_complex
        )  # Or it adds counts up, as to offsets.
        terms = max(max(t.shape, default=1) for t in given) if sums else 1
        written, movable = set(map(id, written_by(func, args, kwargs))), set(map(id, given))

        def moved(value: Any) -> Any:
            if isinstance(value, list):
                return list(map(moved, value))
            if id(value) not in movable or (not sums and counts_things(value)):
                return value
            if id(value) in written:  # By its last digit alone: an update is far below its weight.
                last_digit = torch.finfo(value.dtype).eps / 2
                return value.copy_(self.moved(value, OF_A_ROUNDING * last_digit))
            return self.moved(value, self.size_for(value.dtype, terms))

        output = func(*map(moved, args), **{name: moved(v) for name, v in kwargs.items()})
        for made in filter(can_move, tensors_among(output) if sums else ()):
            is_wide = max(rounding_of(made.dtype), self.rounding) <= ROUNDING[torch.float32]
            if is_wide and made.is_contiguous():
                count = max(terms, max(t.numel() for t in given) // made.numel())
                self.shake(made.view(-1), self.size_for(made.dtype, count))
        return output

    def jittered(self, draw: Draw, dtype: torch.dtype | None, parts_ties: bool, sign: int) -> Draw:
        """With its inputs moved, which also reaches work outside torch."""
        inputs = Copier().tree(draw.inputs)
        storages = {
            t.untyped_storage().data_ptr(): t for t in tensors_in(inputs).values() if can_move(t)
        }
        for tensor in storages.values():
            whole = whole_storage(tensor)
            if parts_ties or not counts_things(tensor):
                flat = whole.to(cast_dtype(whole, dtype))
                size = self.size_for(flat.dtype, max(tensor.shape, default=1))
                self.shake(flat, sign * size, not parts_ties)
                if parts_ties and not flat.is_complex():
                    sides = torch.Generator().manual_seed(self.places.randrange(CHUNK))
                    off = sign * max(OFF_ZERO, torch.finfo(flat.dtype).tiny)
                    flat += (off * torch.randn(flat.shape, generator=sides).sign()).to(flat)
                whole.copy_(flat)
        return replace(draw, inputs=inputs)
