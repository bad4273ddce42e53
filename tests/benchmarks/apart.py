"""Running a benchmark's jobs so that none slows the ones after it."""

import multiprocessing

import torch


def each_apart(work, jobs, processes=None):
    """What `work(*job)` gives for each job, in a new process and on one thread."""
    with multiprocessing.get_context("fork").Pool(
        processes, initializer=torch.set_num_threads, initargs=[1], maxtasksperchild=1
    ) as pool:
        for pending in [pool.apply_async(work, job) for job in jobs]:
            yield pending.get()
