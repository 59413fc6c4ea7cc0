"""Contenders that take turns, each in a process of its own: libraries' thread pools disturb each other."""

import multiprocessing
import re
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple


class Outcome(NamedTuple):
    seconds: float  # the median
    result: Any
    peak_mb: float


def seconds(run, clock=time.perf_counter):
    began = clock()
    run()
    return clock() - began


def peak_mb(pid="self"):
    """Linux only. Unlike ru_maxrss, this does not count what a parent held before the process began."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1024 / 1e6


def take_turns(builders, rounds, clock=time.perf_counter):
    """Each builder gives a function, which is timed `rounds` times after one round to warm up."""
    pipes, context = {}, multiprocessing.get_context("spawn")
    for label, build in builders.items():
        pipes[label], far_end = context.Pipe()
        context.Process(target=_serve, args=(build, far_end, clock), daemon=True).start()
        far_end.close()
    for pipe in pipes.values():
        pipe.recv()
    turns = {label: [] for label in pipes}
    for _ in range(rounds + 1):
        for label, pipe in pipes.items():
            time.sleep(0.25)  # for the last one's threads to stop spinning
            pipe.send(True)
            turns[label].append(pipe.recv())
    for pipe in pipes.values():
        pipe.send(False)
    return {
        label: each[-1]._replace(seconds=statistics.median(turn.seconds for turn in each[1:] or each))
        for label, each in turns.items()
    }


def _serve(build, pipe, clock):
    run = build()
    pipe.send(None)
    while pipe.recv():
        began, result = clock(), run()
        pipe.send(Outcome(clock() - began, result, peak_mb()))


def streaming_run(size, passes, threads):
    """Reads `size` bytes that many times. A core needs several streams, and huge pages, for its full rate."""
    import numba
    import numpy as np

    @numba.njit(nogil=True)
    def read(a, b, c, d):
        total = 0
        for index in range(len(a)):
            total += a[index] + b[index] + c[index] + d[index]
        return total

    shares, pool = np.ones((threads, 4, size // (32 * threads)), np.int64), ThreadPoolExecutor(threads)
    return lambda: list(pool.map(lambda share: sum(read(*share) for _ in range(passes)), shares))
