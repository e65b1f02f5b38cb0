"""Settings for a process that is ours alone. The Python API leaves its caller's process as it is."""

import atexit
import ctypes
import gc
import io
import logging
import platform
import re
import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from cv_pipeline.errors import Terminated

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_OBJECTS_BETWEEN_COLLECTIONS = 100_000
_LIBRARIES = re.compile(
    r"(albumentations|copyreg|cv_pipeline|huggingface_hub|hydra|lightning\w*|matplotlib|omegaconf|onnx\w*|optuna|PIL"
    r"|python_multipart|timm|torch(?!\.cuda$)|torchmetrics|torchvision|wandb)(\.|$)"
)
"""Their adverts and notes to developers are no use to our users. `torch.cuda` says why it cannot use a GPU."""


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


@contextmanager
def quiet_libraries() -> Iterator[None]:
    """Hold back the warnings and logs of the libraries that we drive. Those of the user's own code still show."""
    make_record = logging.getLogRecordFactory()

    def demoted(*arguments: Any, **options: Any) -> logging.LogRecord:
        # Loggers' own levels would not hold, since libraries set them as they are imported.
        record = make_record(*arguments, **options)
        if _LIBRARIES.match(record.name or "") and record.levelno < logging.ERROR:
            record.levelno = logging.NOTSET - 1
        return record

    logging.setLogRecordFactory(demoted)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module=_LIBRARIES.pattern)
            yield
    finally:
        logging.setLogRecordFactory(make_record)
