"""Other ways to time a call. Each takes it and the seconds to spend, and gives its time."""

import time
import timeit

import torch
from torch.utils.benchmark import Timer


def plain_loop(call, seconds):
    call()
    calls, began = 0, time.perf_counter()
    while (now := time.perf_counter()) < began + seconds or not calls:
        call()
        calls += 1
    return (now - began) / calls


def timeit_minimum(call, seconds):
    """The least of five repeats, as `python -m timeit` reports."""
    number = max(1, int(seconds / 5 / plain_loop(call, seconds / 50)))
    return min(timeit.repeat(call, number=number, repeat=5)) / number


def torch_timer(call):
    return Timer("call()", globals={"call": call}, num_threads=torch.get_num_threads())


def timer_blocked(call, seconds):
    return torch_timer(call).blocked_autorange(min_run_time=seconds).median


def timer_adaptive(call, seconds):
    return (
        torch_timer(call).adaptive_autorange(min_run_time=seconds / 2, max_run_time=seconds).median
    )


def do_bench(call, seconds):
    from triton.testing import do_bench

    return do_bench(call, warmup=seconds * 200, rep=seconds * 800, return_mode="median") / 1e3


def peers_for(device):
    if device == "cuda":
        # The loops would time only the launches.
        return {
            "Timer blocked": timer_blocked,
            "Timer adaptive": timer_adaptive,
            "do_bench": do_bench,
        }
    return {
        "loop": plain_loop,
        "timeit": timeit_minimum,
        "Timer blocked": timer_blocked,
        "Timer adaptive": timer_adaptive,
    }
