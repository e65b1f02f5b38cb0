"""Drawing random weights without moving the caller's generator."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

_BORROWED = threading.RLock()


@contextmanager
def borrowed_generator(seed: int | None = None) -> Iterator[None]:
    """torch's CPU generator is put back after the block. Threads take turns, or one would put back another's state."""
    with _BORROWED, torch.random.fork_rng(devices=[]):
        if seed is not None:
            torch.default_generator.manual_seed(seed)
        yield
