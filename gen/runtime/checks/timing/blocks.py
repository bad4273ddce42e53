"""Running blocks of one variant's work, with nothing else inside the timer."""

import contextlib
import gc
from collections.abc import Callable, Iterator
from typing import Any

import torch

from ...core.devices import synchronize
from ...core.draw import Draw
from ...core.errors import FAILURES, released
from ...core.prepared import Prepared, Work
from ...core.scope import Formula, Scope
from ...core.seeds import fresh_offset
from ...values.copying import Copier
from ...values.kinds import is_plain
from ...values.snapshot import Snapshot, point_at
from ...values.trees import tensors_in
from .renewal import renew_inputs
from .set_up import restore_but_set_up
from .stalls import HELPING, Usage
from .stopwatch import loop_overhead, stopwatch_for, time_on_host

# Old memory is held up to this size, so that the allocator cannot hand it out again.
HELD_BYTES = 64 * 2**20
# Watching torch's switches takes as long as a block, and work that sets any does so early.
WATCHED_BLOCKS = 8


def reallocate(value: object) -> list[torch.UntypedStorage]:
    """Move its tensors to fresh memory, and give the old memory."""
    copier, held = Copier(), tensors_in(value).values()
    tensors = list(filter(is_plain, {id(tensor): tensor for tensor in held}.values()))
    old = [tensor.untyped_storage() for tensor in tensors]
    for tensor, fresh in [(tensor, copier.tensor(tensor)) for tensor in tensors]:
        point_at(tensor, fresh)
    return old


def settle_allocator() -> None:
    """Whether glibc hands freed memory back depends on the largest block that it has freed.

    By that chance alone, work can take ten times as long in page faults. One block of its
    limit, 32 MiB, gives the state of any process that has worked for a while.
    """
    torch.empty(2**25 - 2**16, dtype=torch.uint8, device="cpu")


class BlockRunner:
    def __init__(self, prepared: Prepared, phase: str) -> None:
        settle_allocator()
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
            self.set_up = restore_but_set_up(inputs, self.work) if inputs.changed() else {}
            self.work.first_output = None
            inputs = Snapshot(prepared.inputs.arguments) if self.set_up else inputs
            # After the first call, so that a cache which it filled counts as no change.
            held = [] if prepared.share.is_part else prepared.weights.everything()
            state = Snapshot(held, [prepared.draw.model])
            with prepared.backend.watching():
                self.last_seconds = time_on_host(self.work.call, self.work.arguments(), 1)
            self.last_seconds = max(prepared.share.among(self.last_seconds))
            self.state = state if state.changed() else None
            self.inputs = inputs if inputs.changed() else None
            inputs.restore()
        self.page_faults: list[float] = []  # For each call, by block.
        self.shared_blocks = 0
        self.renewed: set[str] = set()
        self.has_drawn_inputs = True  # And not disturbed ones.
        self.own_cpu = self.all_cpu = 0.0
        self.remembers = False
        self.is_fresh = False  # Whether every call gets new inputs.
        self.calls = self.blocks = self.restored_at = 0
        self.skipped_before = prepared.skipped_steps()
        self.one_by_one = any(prepared.share.among(bool(self.inputs or self.work.setup)))

    def apply(self, function: Callable[..., Any], *args: object) -> Any:
        """Where the runner really is."""
        return function(self, *args)

    def use_fresh_inputs(self) -> None:
        self.is_fresh = self.one_by_one = True
        self.settings["inputs"] = "fresh"

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        collecting, self.blocks = gc.isenabled(), self.blocks + 1
        gc.disable()
        try:
            with (
                self.prepared.entered(is_repeat=self.blocks > WATCHED_BLOCKS),
                self.prepared.steady(),
            ):
                yield
        except FAILURES as error:
            self.error = released(error)
            raise
        finally:
            if collecting:
                gc.enable()

    def time(self, call: Formula, args: tuple[object, ...], calls: int) -> float:
        if self.prepared.device.type != "cpu" or self.prepared.share.is_part:
            return max(self.prepared.share.timed(lambda: self.stopwatch(call, args, calls)), 1e-9)
        before = Usage.now()
        seconds = self.stopwatch(call, args, calls)
        used = before.since()
        self.page_faults.append(used.page_faults / calls)
        self.shared_blocks += not used.is_alone
        self.own_cpu += used.own_cpu
        self.all_cpu += used.all_cpu
        if used.is_alone and used.own_cpu:
            seconds = min(seconds, used.own_cpu)  # Without the time for which others had the core.
        per_block, per_call = loop_overhead(len(args))
        # Work as short as the loop itself keeps half, and so can never seem free.
        return max(seconds - per_block - per_call * calls, seconds / 2, 1e-9)

    @property
    def is_alone(self) -> bool:
        """On a busy machine a helper may miss most blocks, while the caller spins for it."""
        is_helped = self.all_cpu > (1 + HELPING) * self.own_cpu
        is_shared = is_helped or 2 * self.shared_blocks > len(self.page_faults)
        return self.prepared.device.type == "cpu" and not is_shared

    def renew(self) -> bool:
        """Gives the work inputs that it has never seen, if any can be made."""
        first = self.prepared.draw
        if self.prepared.trains or not (given := first.given()):
            return False
        draw, self.has_drawn_inputs = first.unseen(fresh_offset())
        self.renewed |= {name for name, value in draw.given().items() if value is not given[name]}
        return bool(self.renewed) and self.take_inputs(draw)

    def take_inputs(self, draw: Draw) -> bool:
        if self.inputs:
            self.inputs.restore()
        if not renew_inputs(self.prepared, draw, self.renewed):
            return False
        if not self.plain_work.setup:
            self.plain_work = self.work = Work(self.prepared.call, self.prepared.args)
        self.inputs = self.inputs and Snapshot(self.prepared.inputs.arguments)
        return True

    def call_once(self, work: Work, *snapshots: Snapshot | None) -> float:
        with self.entered():
            for snapshot in filter(None, (self.state, *snapshots)):
                snapshot.restore()
            args = work.arguments()
            synchronize(self.prepared.device)
            self.last_seconds = self.time(work.call, args, 1)
        return self.last_seconds

    def run(self, calls: int) -> float:
        if not self.is_fresh:
            return self.run_block(calls)
        seconds = 0.0
        for _ in range(calls):
            self.renew()
            seconds += self.run_block(1)
        return seconds

    def run_block(self, calls: int) -> float:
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
                return self.time(self.work.call, self.work.args, calls)
            seconds = 0.0
            for _ in range(calls):
                if self.inputs:
                    self.inputs.restore()
                args = self.work.arguments()
                if self.work.setup:  # What it leaves on another stream would be timed.
                    synchronize(self.prepared.device)
                if self.evict:
                    self.evict()
                seconds += self.time(self.work.call, args, 1)
            return seconds

    def skipped_share(self) -> float:
        skipped = self.prepared.skipped_steps() - self.skipped_before
        return skipped / max(self.calls, 1)

    def rebuild(self) -> None:
        with self.entered():
            for snapshot in filter(None, (self.inputs, self.state)):
                snapshot.restore()
            # A graph would be recorded again, and FSDP would lose its buffers.
            if not (self.prepared.backend.replays_graphs or self.prepared.share.is_part):
                self.held += reallocate(self.prepared.movable())
            if sum(storage.nbytes() for storage in self.held) > HELD_BYTES:
                self.held.clear()
            for snapshot in filter(None, (self.inputs, self.state)):
                snapshot.follow_move()
            self.work = self.capture(self.plain_work)
