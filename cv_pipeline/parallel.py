"""Mapping a function over many files, in order and in bounded memory."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

from cv_pipeline.console import progress_bar

Item = TypeVar("Item")
Result = TypeVar("Result")

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
THREADS = min(CORES, 8)


def chunks(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    remaining = iter(items)
    while chunk := list(islice(remaining, size)):
        yield chunk


def parallel_map(
    function: Callable[[Item], Result], items: Iterable[Item], chunk_size: int = 8, threads: int = THREADS
) -> Iterator[Result]:
    """Threads are enough: decoding, resizing and hashing all release the GIL."""
    pending: deque[Future[list[Result]]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for chunk in chunks(items, chunk_size):
            pending.append(pool.submit(lambda part: [function(item) for item in part], chunk))
            if len(pending) > 2 * threads:
                yield from pending.popleft().result()
        while pending:
            yield from pending.popleft().result()


def map_with_progress(
    function: Callable[[Item], Result], items: Sequence[Item], description: str, chunk_size: int = 8
) -> Iterator[Result]:
    with progress_bar(description, len(items), unit=" images") as bar:
        for result in parallel_map(function, items, chunk_size):
            yield result
            bar.update()
