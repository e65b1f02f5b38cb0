"""Settings for a process that is ours alone. The Python API leaves its caller's process as it is."""

import atexit
import ctypes
import gc
import io
import platform
import signal
import sys
import threading
from typing import NoReturn

from cv_pipeline.errors import Terminated

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_OBJECTS_BETWEEN_COLLECTIONS = 100_000


def _terminate(*_: object) -> NoReturn:
    raise Terminated


def set_up_process() -> None:
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, _terminate)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    # Importing torch makes a million lasting objects, which the collector would go through again and again.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    # glibc would hand each step's large tensors back to the system, only to fault them in again in the next.
    if platform.libc_ver()[0] == "glibc":
        for setting in (_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD):
            ctypes.CDLL(None).mallopt(setting, 2**30)
