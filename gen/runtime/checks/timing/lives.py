"""The lives of a timing that has all its variants in this process."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import torch

from .forks import CAN_FORK, core_for, file_places, in_fork, move_to
from .ratios import STRETCHES
from .schedule import QUICK_START, Life, Schedule
from .stalls import Stalls


@contextlib.contextmanager
def without_thread_pool(has_pool: bool) -> Iterator[None]:
    """Setting torch's thread count starts one. Where nothing has, that could change the work."""
    with contextlib.ExitStack() as stack:
        if has_pool:
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(1)
        yield


@dataclass
class ForkingSchedule(Schedule):
    """Every other life is in a fork. The rest are here, so that the work's state moves on: else
    a cost or a fault that takes many calls to come would never show."""

    may_fork: bool = True
    sets_threads: bool = False
    stalls_so_far: Callable[[], Stalls] = Stalls.now
    places: dict[int, int] = field(default_factory=file_places)

    def stalls(self) -> Stalls:
        return self.stalls_so_far()

    def start_anew(self) -> None:
        if all(one.runner.is_alone for one in self.series):
            move_to(core_for(len(self.lives) // 2))
        Schedule.start_anew(self)

    def add_life(self, rounds: Sequence[int] = ()) -> None:
        is_worth_it = not rounds and self.over != "rounds" and self.total > STRETCHES * QUICK_START
        if CAN_FORK and self.may_fork and is_worth_it and len(self.lives) % 2:
            idle = without_thread_pool(self.sets_threads)
            is_safe = file_places() == self.places  # Or the work reads or writes an open file.
            if is_safe and (told := in_fork(lambda: vars(self.live(())), 1 + self.total, idle)):
                self.over = "processes"
                return self.lives.append(Life(**told | {"stalls": Stalls(*told["stalls"])}))
            self.may_fork, self.over = False, "rebuilds"
        return Schedule.add_life(self, rounds)
