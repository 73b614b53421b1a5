"""Threads and memory."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral, Real

import psutil

from hushnet.errors import InputError, ResourceError, first_line

_MOST_THREADS = 1024


def thread_count(threads: int | None) -> int:
    if threads is None:
        has_affinity = hasattr(os, "sched_getaffinity")
        return len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    if not (isinstance(threads, Integral) and 1 <= threads <= _MOST_THREADS):
        raise InputError(
            f"threads must be from 1 to {_MOST_THREADS}, or None for all cores; it is {threads!r}."
        )
    return int(threads)


def memory_budget(memory: float | None) -> int:
    if memory is None:
        return int(psutil.virtual_memory().available)
    if not (isinstance(memory, Real) and 0 < memory < 2**63):
        raise InputError(f"memory must be a positive number of bytes; it is {memory!r}.")
    return int(memory)


@contextmanager
def out_of_memory(activity: str) -> Iterator[None]:
    try:
        yield
    except MemoryError as error:
        raise ResourceError(
            f"Memory ran out while {activity} ({first_line(error)}). Use fewer samples, smaller "
            "inputs or fewer bits."
        ) from error
