"""Running blocks of one variant's work, with nothing else inside the timer."""

import contextlib
import gc
from collections.abc import Callable, Iterator

import torch

from ...core.devices import synchronize
from ...core.errors import FAILURES, released
from ...core.prepared import Prepared, Work
from ...core.scope import Scope
from ...values.copying import Copier
from ...values.kinds import is_plain
from ...values.snapshot import Snapshot, point_at
from ...values.trees import tensors_in
from .stopwatch import loop_overhead, stopwatch_for

# Old memory is held up to this size, so that the allocator cannot hand it out again.
HELD_BYTES = 64 * 2**20


def reallocate(value: object) -> list[torch.UntypedStorage]:
    """Move its tensors to fresh memory, and give the old memory."""
    copier, held = Copier(), tensors_in(value).values()
    tensors = list(filter(is_plain, {id(tensor): tensor for tensor in held}.values()))
    old = [tensor.untyped_storage() for tensor in tensors]
    for tensor, fresh in [(tensor, copier.tensor(tensor)) for tensor in tensors]:
        point_at(tensor, fresh)
    return old


class BlockRunner:
    def __init__(self, prepared: Prepared, phase: str) -> None:
        self.prepared = prepared
        self.stopwatch = stopwatch_for(prepared.device)
        self.evict: Callable[[], object] | None = None
        self.capture: Callable[[Work], Work] = lambda work: work
        self.settings: Scope = {"grad": prepared.grad_mode(), "cache": "warm"}
        self.error: BaseException | None = None
        self.held: list[torch.UntypedStorage] = []
        inputs = Snapshot(prepared.inputs.arguments)
        with prepared.entered():
            self.plain_work = self.work = prepared.work(phase)
            self.inputs = inputs if inputs.changed() else None
            inputs.restore()
            # After the first call, so that a cache which it filled counts as no change.
            state = Snapshot(prepared.weights.everything())
            with prepared.backend.watching():
                self.work.call(*self.work.arguments())
            self.state = state if state.changed() else None
            self.inputs = inputs if self.inputs or inputs.changed() else None
            inputs.restore()
        self.calls = self.restored_at = 0
        self.skipped_before = prepared.skipped_steps()
        self.one_by_one = bool(self.inputs or self.work.setup)

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        collecting = gc.isenabled()
        gc.disable()
        try:
            with self.prepared.entered(), self.prepared.steady():
                yield
        except FAILURES as error:
            self.error = released(error)
            raise
        finally:
            if collecting:
                gc.enable()

    def time(self, args: tuple[object, ...], calls: int) -> float:
        seconds = self.stopwatch(self.work.call, args, calls)
        if self.prepared.device.type != "cpu":
            return max(seconds, 1e-9)
        per_block, per_call = loop_overhead(len(args))
        # Work as short as the loop itself keeps half, and so can never seem free.
        return max(seconds - per_block - per_call * calls, seconds / 2, 1e-9)

    def run(self, calls: int) -> float:
        with self.entered():
            # Copying weights back cools the cache, and training drifts only slowly.
            pause = 64 if self.prepared.trains else 0
            if self.state and self.calls >= self.restored_at + pause:
                self.state.restore()
                self.restored_at = self.calls
            self.calls += calls
            if not (self.state or self.one_by_one):
                # Entering the settings has cooled the caches, which a tiny call shows.
                for _ in range(min(calls // 8, 16)):
                    self.work.call(*self.work.args)
            synchronize(self.prepared.device)
            if not self.one_by_one:
                return self.time(self.work.args, calls)
            seconds = 0.0
            for _ in range(calls):
                if self.inputs:
                    self.inputs.restore()
                args = self.work.arguments()
                if self.evict:
                    self.evict()
                seconds += self.time(args, 1)
            return seconds

    def skipped_share(self) -> float:
        skipped = self.prepared.skipped_steps() - self.skipped_before
        return skipped / max(self.calls, 1)

    def rebuild(self) -> None:
        with self.entered():
            for snapshot in filter(None, (self.inputs, self.state)):
                snapshot.restore()
            self.held += reallocate(self.prepared.movable())
            if sum(storage.nbytes() for storage in self.held) > HELD_BYTES:
                self.held.clear()
            self.inputs = self.inputs and Snapshot(self.prepared.inputs.arguments)
            self.state = self.state and Snapshot(self.prepared.weights.everything())
            self.work = self.capture(self.plain_work)
