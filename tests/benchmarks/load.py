"""Bursty background load: each core computes and streams memory, on and off."""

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


@contextlib.contextmanager
def bursty_load():
    forking = multiprocessing.get_context("fork")
    workers = [
        forking.Process(target=bursts, args=(seed, os.getpid()), daemon=True)
        for seed in range(os.cpu_count())
    ]
    for worker in workers:
        worker.start()
    try:
        yield
    finally:
        for worker in workers:
            worker.terminate()
            worker.join()
