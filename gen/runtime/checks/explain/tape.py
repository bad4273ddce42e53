"""The values that flowed through a run. They lie on disk, and only a sample of each in memory."""

import ctypes
import functools
import math
import tempfile
import weakref
from dataclasses import dataclass, field
from typing import Any

import torch

from ...core.sites import Site

SAMPLED = 256  # Elements of each value that stay in memory, to find its like by.
ENTERS, LEAVES = "input", "output"  # In place of an operator, at a module's border.
EntryKey = tuple[str, bool, str, int, int]  # Module, is backward, operator, call, tensor.


@functools.lru_cache(256)
def sampled_positions(shape: torch.Size, device: torch.device) -> tuple[torch.Tensor, ...]:
    """An index for each dimension: MPS has no `take`, and flattening may copy the whole."""
    count, drawn = shape.numel(), torch.Generator().manual_seed(0)
    flat = (
        torch.arange(count)
        if count <= SAMPLED
        else torch.randint(count, (SAMPLED,), generator=drawn)
    )
    return tuple((flat // shape[k + 1 :].numel() % n).to(device) for k, n in enumerate(shape))


def sample_of(tensor: torch.Tensor) -> torch.Tensor:
    """Real and finite. A mask's -1e9 or -inf would drown the rest, and counts as zero."""
    if tensor.is_floating_point() and tensor.element_size() == 1:
        raise NotImplementedError("float8 lacks the operators that compare values")
    taken = tensor[sampled_positions(tensor.shape, tensor.device)].reshape(-1).cpu()
    taken = (taken.real + taken.imag if taken.is_complex() else taken).double()
    return taken.where(taken.abs() < 1e9, 0)


def sample_distance(ours: torch.Tensor, theirs: torch.Tensor) -> float:
    """Relative to the larger, so from 0 to 2."""
    return float((ours - theirs).norm() / (max(ours.norm(), theirs.norm()) + 1e-300))


@dataclass(eq=False)
class Stored:
    """One content, however many tensors had it."""

    offset: int
    count: int
    dtype: torch.dtype
    sample: torch.Tensor

    @functools.cached_property
    def typical(self) -> float:
        sizes = self.sample.abs()
        return float(sizes[sizes > 0].median().nan_to_num())


@dataclass(eq=False)
class Entry:
    """A tensor that an operator gave, or that crossed a module's border."""

    key: EntryKey
    site: Site
    origin: tuple[object, ...]  # The same wherever the same code did it.
    parents: list["Entry"]
    shape: tuple[int, ...] = ()
    computes: bool = True  # Not a view or a border.
    constants: dict[str, str] = field(default_factory=dict)  # Its other arguments, by name.
    reshaped: list[Site] = field(default_factory=list)  # Where it was viewed in another shape.
    weight: str = ""  # The one that it wrote to.
    sample: torch.Tensor | None = None  # None if it is no plain tensor.
    value: Stored | None = None  # The baseline's that it equals, or was given.
    error: float = 0  # Against that, before it was given.
    own: Stored | None = None  # What it held before.
    unseen_since: Site | None = None  # From where on it was made outside of torch.
    checksum: int | None = None  # Of its bytes, if other code may get to change them.
    stands_for: "Entry | None" = None  # The baseline's, if it was given that one's value.

    @property
    def operator(self) -> str:
        return self.key[2]

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @property
    def is_border(self) -> bool:
        return self.operator in (ENTERS, LEAVES)


@dataclass
class Tape:
    folder: str | None = None  # Where it lies, if another process is to open it too.
    by_count: dict[int, list[Stored]] = field(default_factory=dict)
    by_sample: dict[tuple[object, ...], list[Stored]] = field(default_factory=dict)
    samples: dict[int, torch.Tensor] = field(default_factory=dict)  # Of by_count, stacked.

    def __post_init__(self) -> None:
        opener = tempfile.NamedTemporaryFile if self.folder else tempfile.TemporaryFile
        self.file = opener(dir=self.folder)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"file": self.file.name}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, file=open(state["file"], "r+b"))
        weakref.finalize(self, self.file.close)

    def close(self) -> None:
        self.file.close()

    @staticmethod
    def memory_of(flat: torch.Tensor) -> ctypes.Array[ctypes.c_char]:
        return (ctypes.c_char * flat.nbytes).from_address(flat.data_ptr())

    def write(self, tensor: torch.Tensor, sample: torch.Tensor) -> Stored:
        flat = tensor.cpu().resolve_conj().resolve_neg().contiguous()
        stored = Stored(self.file.seek(0, 2), flat.numel(), flat.dtype, sample)
        self.file.write(self.memory_of(flat))
        self.file.flush()
        return stored

    def read(self, stored: Stored) -> torch.Tensor:
        flat = torch.empty(stored.count, dtype=stored.dtype, device="cpu")
        self.file.seek(stored.offset)
        self.file.readinto(self.memory_of(flat))
        return flat

    def keep(self, tensor: torch.Tensor, sample: torch.Tensor) -> Stored:
        """As one of the baseline's values."""
        key = tensor.numel(), tensor.dtype, hash(tuple(sample.tolist()))
        known = self.by_sample.setdefault(key, [])
        for stored in known[-2:]:
            if torch.equal(self.read(stored).view(tensor.shape), tensor.cpu()):
                return stored
        known.append(stored := self.write(tensor, sample))
        self.by_count.setdefault(stored.count, []).append(stored)
        return stored

    def nearest(self, count: int, sample: torch.Tensor, most: int) -> list[Stored]:
        if not (known := self.by_count.get(count)):
            return []
        if count not in self.samples:
            self.samples[count] = torch.stack([stored.sample for stored in known])
        # Subtracting would copy all samples for each entry, and the heap would keep every copy.
        gaps = torch.cdist(sample[None], self.samples[count], 2, "donot_use_mm_for_euclid_dist")
        order = gaps[0].argsort(stable=True)
        return [known[index] for index in order[:most].tolist()]


@dataclass
class Taped:
    """The baseline's run."""

    tape: Tape
    entries: list[Entry]
    ends: list[Entry]
    by_key: dict[EntryKey, Entry]
