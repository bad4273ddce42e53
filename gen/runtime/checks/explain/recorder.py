"""Watching every tensor that a run makes, forward and backward, and what each was made from."""

import collections
import contextlib
import sys
import zlib
from collections.abc import Iterator
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map

from ...core.errors import Limit
from ...core.prepared import Prepared
from ...core.sites import BackwardSites, Site, callers, intercepted, modules_of
from ...values.kinds import is_plain
from ...values.signatures import (
    operator_name,
    tensors_among,
    with_defaults,
    written_by,
)
from ..timing.stalls import trim_heap
from .tape import ENTERS, LEAVES, Entry, Tape, sample_of

MOST_ENTRIES = 100_000
TRIM_BYTES = 64 * 2**20  # Entries that lie between freed tensors would keep all of their memory.
UNFILLED = "unfilled"  # For memory that is yet to be written, or was in part.
OUTSIDE = "code outside torch"  # In place of an operator.


def checksum_of(tensor: torch.Tensor) -> int:
    flat = tensor.detach().cpu().resolve_conj().resolve_neg().contiguous()
    return 1 + zlib.crc32(Tape.memory_of(flat))


def constants_among(func: Any, args: Any, kwargs: Any) -> dict[str, str]:
    return {
        name: sys.intern(
            f"a tensor {list(v.shape)}" if torch.is_tensor(v) and not v.is_nested else repr(v)
        )
        for name, v in with_defaults(func, args, kwargs).items()
        if not (isinstance(v, (list, tuple)) and v and torch.is_tensor(v[0]))
    }


def window_of(tensor: torch.Tensor) -> object:
    """The same for all views that hold the same elements in the same order."""
    if not is_plain(tensor):
        return None
    layout = tensor.numel() if tensor.is_contiguous() else (tensor.shape, tensor.stride())
    return tensor.storage_offset(), tensor.dtype, tensor.is_conj(), tensor.is_neg(), layout


class Recorder(TorchDispatchMode):
    """A subclass says in `meet` what becomes of each value."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.entries: list[Entry] = []
        self.ends: list[Entry] = []  # Those that outlived the last call.
        self.windows: dict[object, dict[object, Entry]] = {}  # By storage.
        self.calls: collections.Counter[object] = collections.Counter()
        self.stack: list[str] = []
        self.classes: dict[str, str] = {}
        self.weights: dict[object, str] = {}
        self.backward_sites = BackwardSites()
        self.escaped: list[Entry] = []  # Into Python's numbers, from which the next is made.
        self.last_site = Site()  # Of the last operator that computed.
        self.detached: Site | None = None  # Where a tensor may first have left torch, as to numpy.
        # By module and file, where a value first became one of Python's numbers.
        self.numbered: dict[object, Site] = {}
        self.is_paused = False
        self.untrimmed = 0

    def meet(self, entry: Entry, tensor: torch.Tensor) -> torch.Tensor | None:
        """It may give other values for the tensor."""
        raise NotImplementedError

    def run(self, key: tuple[object, ...], func: Any, args: Any, kwargs: Any) -> Any:
        return func(*args, **kwargs)

    @staticmethod
    def home_of(tensor: torch.Tensor) -> object:
        return StorageWeakRef(tensor.untyped_storage()) if is_plain(tensor) else id(tensor)

    @contextlib.contextmanager
    def watching(self, prepared: Prepared) -> Iterator[None]:
        modules = modules_of(prepared)
        self.classes |= {path: type(module).__name__ for path, module in modules.items()}
        self.weights = {self.home_of(t): name for name, t in prepared.weights.state().items()}
        with intercepted(modules, self.around_module), self:
            yield
        live = [
            list(windows.values())
            for home, windows in self.windows.items()
            if isinstance(home, StorageWeakRef) and not home.expired()
        ]
        self.ends = [entry for entries in live for entry in entries] or self.entries[-1:]

    def new_key(self, module: str, is_backward: bool, operator: str) -> tuple[str, bool, str, int]:
        self.calls[module, is_backward, operator] += 1
        return module, is_backward, operator, self.calls[module, is_backward, operator]

    def here(self) -> tuple[Site, tuple[str, int]]:
        own, outside = callers()
        if site := self.backward_sites.current():
            module = self.stack[-1] if self.stack and self.stack[-1] else site.module
            return Site(module, *own, True) if own[0] else site, outside
        return Site(self.stack[-1] if self.stack else "", *own), outside

    def add(self, entry: Entry, tensor: torch.Tensor) -> torch.Tensor:
        """Gives the tensor to go on with."""
        self.entries.append(entry)
        if len(self.entries) > MOST_ENTRIES:
            raise Limit(f"it makes more than {MOST_ENTRIES:,} tensors; try smaller params")
        if is_plain(tensor) and tensor.numel():
            entry.shape = tuple(tensor.shape)
            self.untrimmed += tensor.nbytes if entry.computes else 0
            if self.untrimmed > TRIM_BYTES:
                self.untrimmed = 0
                trim_heap()
            with contextlib.suppress(NotImplementedError):  # As for float8.
                entry.sample = sample_of(tensor.detach())
        given = None if entry.sample is None else self.meet(entry, tensor.detach())
        if entry.value and entry.sample is not None and entry.sample.equal(entry.value.sample):
            entry.sample = entry.value.sample  # One copy for all runs.
        if given is not None:
            if given.numel() != tensor.numel():
                tensor = given.to(tensor.device)
            else:
                # A view's memory is another value's too.
                tensor = tensor if entry.computes else tensor.clone()
                tensor.data.copy_(given.view(tensor.shape))
        if entry.unseen_since and entry.sample is not None:
            entry.checksum = checksum_of(tensor)
        self.windows.setdefault(self.home_of(tensor), {})[window_of(tensor)] = entry
        return tensor

    def unseen(self, entry: Entry) -> Entry:
        entry.unseen_since, self.detached = self.detached or self.last_site, None
        return entry

    def is_changed_outside(self, tensor: torch.Tensor, entry: Entry | None) -> bool:
        """Memory that torch shares with another library can no longer be resized."""
        if not (is_plain(tensor) and tensor.numel()) or tensor.untyped_storage().resizable():
            return False
        if not entry:
            return self.home_of(tensor) not in self.weights
        return entry.checksum is not None and entry.checksum != checksum_of(tensor)

    def source_of(self, tensor: torch.Tensor, is_read: bool = True) -> Entry | None:
        windows = self.windows.get(self.home_of(tensor), {})
        entry = windows.get(window_of(tensor))
        if is_read and self.is_changed_outside(tensor, entry):
            site, outside = self.here()
            key = (*self.new_key(site.module, site.is_backward, OUTSIDE), 0)
            entry = Entry(key, site, (OUTSIDE, outside), [entry] if entry else [])
            self.add(self.unseen(entry), tensor)
        if entry or UNFILLED not in windows or not is_read:
            return entry or windows.get(UNFILLED)
        # Written piece by piece, or by a kernel that torch does not see.
        last = windows[UNFILLED]
        key = (*self.new_key(*last.key[:2], f"{last.operator}, filled"), 0)
        entry = Entry(key, last.site, (*last.origin, UNFILLED), [last])
        if "empty" in last.operator:
            entry.site, entry.unseen_since = self.here()[0], last.site
        self.add(entry, tensor)
        return entry

    def cross(self, path: str, border: str, value: Any) -> Any:
        """What goes into a module is made outside of it."""
        site, outside = self.here()
        key, swapped = self.new_key(path, site.is_backward, border), {}
        self.is_paused = True
        try:
            for index, tensor in enumerate(tensors_among(value)):
                if not isinstance(tensor, torch.nn.Parameter):
                    source = self.source_of(tensor)
                    origin = border, self.classes[path], outside if border == ENTERS else index
                    entry = Entry((*key, index), site, origin, [source] if source else [])
                    entry.computes = False
                    if source and source.count == tensor.numel():
                        entry.value = source.value
                    if (given := self.add(entry, tensor)) is not tensor:
                        swapped[id(tensor)] = given
        finally:
            self.is_paused = False
        return tree_map(lambda leaf: swapped.get(id(leaf), leaf), value) if swapped else value

    def around_module(self, path: str, call: Any, args: Any, kwargs: Any) -> Any:
        args, kwargs = self.cross(path, ENTERS, (args, kwargs))
        self.stack.append(path)
        try:
            return self.cross(path, LEAVES, call(*args, **kwargs))
        finally:
            self.stack.pop()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self.is_paused:
            return func(*args, **kwargs)
        name, (site, outside) = operator_name(func), self.here()
        if not site.is_backward:
            self.backward_sites.note(site)
        key = self.new_key(site.module, site.is_backward, name)
        given, written = tensors_among([args, kwargs]), written_by(func, args, kwargs)
        is_view = func.is_view and name != "lift_fresh"
        is_empty = "empty" in name
        is_read = not (is_view or is_empty or name == "lift_fresh")
        sources = [self.source_of(t, is_read and not any(t is w for w in written)) for t in given]
        parents = [*filter(None, sources), *self.escaped]
        if is_empty or name == "lift_fresh":  # What fills it was most likely made last.
            parents += [entry for entry in self.entries[-64:] if entry.computes][-1:]
        if name == "detach" and not site.is_backward:
            self.detached = self.detached or site
            for source in filter(None, sources if is_plain(given[0]) else ()):
                source.checksum = source.checksum or checksum_of(given[0])
        output = self.run(key, func, args, kwargs)
        if isinstance(output, float):
            self.numbered.setdefault(site[:2], site)
        made = written + [t for t in tensors_among(output) if not any(t is w for w in written)]
        self.escaped = parents if not made else self.escaped if is_view else []
        origin = name, self.classes.get(site.module), outside, site.is_backward
        swapped: dict[int, object] = {}
        constants = constants_among(func, args, kwargs)
        for index, tensor in enumerate(made):
            entry = Entry(
                (*key, index), site, origin, parents, computes=not is_view, constants=constants
            )
            if name == "lift_fresh" and tensor.numel() > 1:
                self.unseen(entry)
            elif name == "lift_fresh" or any(isinstance(arg, float) for arg in args):
                is_shared = name == "lift_fresh" and not tensor.untyped_storage().resizable()
                entry.unseen_since = self.numbered.get(site[:2])
                entry = self.unseen(entry) if is_shared else entry
            kept = self.enter(entry, tensor, index < len(written), is_empty)
            swapped |= {} if kept is tensor else {id(tensor): kept}
        self.last_site = self.last_site if is_view else site
        return tree_map(lambda leaf: swapped.get(id(leaf), leaf), output) if swapped else output

    def enter(self, entry: Entry, tensor: torch.Tensor, is_write: bool, is_empty: bool) -> Any:
        windows = self.windows.get(home := self.home_of(tensor), {})
        if not is_write and (home in self.weights and not windows):
            return tensor
        if not is_write and is_plain(tensor) and windows:
            if same := windows.get(window_of(tensor)):
                same.reshaped += [entry.site] if same.shape != tensor.shape else []
            if same or UNFILLED in windows:
                return tensor
            entry.computes = False
        is_part = is_plain(tensor) and tensor.nbytes < tensor.untyped_storage().nbytes()
        if is_write:
            entry.weight = self.weights.get(home, "")
            entry.parents = [*entry.parents, *(windows.values() if is_part else ())]
        if entry.computes:
            self.windows[home] = {UNFILLED: entry} if is_empty or (is_write and is_part) else {}
        if is_empty:
            self.entries.append(entry)
            return tensor
        return self.add(entry, tensor)
