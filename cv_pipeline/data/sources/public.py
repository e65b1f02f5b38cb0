"""Public data sets by name. torchvision downloads them, and the ordinary readers do the rest."""

import shutil
from pathlib import Path

from filelock import FileLock

from cv_pipeline.console import say
from cv_pipeline.errors import InputError, explained

PUBLIC_SETS = {
    "eurosat": ("EuroSAT", {}, "eurosat/2750"),
    "voc": ("VOCDetection", {"year": "2012"}, "VOCdevkit/VOC2012"),
}
"""torchvision's class, its arguments, and where it unpacks to."""


def public_data(parent: Path, name: str) -> Path:
    """The data set's folder, which is downloaded the first time."""
    class_name, arguments, inner = PUBLIC_SETS[name]
    folder = parent / name
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".lock"):
        # Without this mark, an unpacking that was cut short would pass for the whole set.
        if not (done := folder / ".complete").exists():
            from torchvision import datasets

            say(f"Downloading {name} into {folder}. It comes under its authors' terms.")
            shutil.rmtree(folder / inner, ignore_errors=True)
            try:
                with explained():
                    getattr(datasets, class_name)(folder, download=True, **arguments)
            except OSError as error:
                raise InputError(
                    f"Cannot download data={name} ({error}). Fetch it yourself, and give it as data.root=."
                ) from None
            done.touch()
    return folder / inner
