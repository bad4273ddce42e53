"""Background load: bursts of computing and streaming on each core, or two spinners on each."""

import contextlib
import multiprocessing
import os
import random
import time


def bursts(seed, parent):
    choose, block = random.Random(seed), bytearray(2**24)
    while os.getppid() == parent:
        time.sleep(choose.expovariate(1 / 0.15))
        end = time.perf_counter() + choose.expovariate(1 / 0.15)
        while time.perf_counter() < end:
            bytes(block)
            sum(range(50_000))


def spin(seed, parent):
    while os.getppid() == parent:
        sum(range(50_000))


def spinning_load():
    return load_of(spin, 2 * os.cpu_count())


def bursty_load():
    return load_of(bursts, os.cpu_count())


@contextlib.contextmanager
def load_of(target, count):
    forking = multiprocessing.get_context("fork")
    workers = [
        forking.Process(target=target, args=(seed, os.getpid()), daemon=True)
        for seed in range(count)
    ]
    for worker in workers:
        worker.start()
    try:
        yield
    finally:
        for worker in workers:
            worker.terminate()
            worker.join()
