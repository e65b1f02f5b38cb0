"""The files that `predict` writes. Each writer is a context manager that gives a function to call for each image."""

import posixpath
from collections.abc import Callable
from typing import NamedTuple

from PIL import Image

from cv_pipeline.inference.sources.frames import Moment
from cv_pipeline.targets import Target


class NamedResult(NamedTuple):
    name: str
    """The image's path from the source."""
    stem: str
    """A name for files about the image that no other image has."""
    prediction: Target
    picture: Image.Image | None
    moment: Moment | None
    """In a video. `name` and `stem` are then the video's."""
    size: tuple[int, int]
    defect_score: float | None = None

    @property
    def place(self) -> dict[str, str | float]:
        """What a line or a row about it starts with."""
        return {"image": self.name} | ({"frame": self.moment.frame, "time": self.moment.time} if self.moment else {})


Writer = Callable[[NamedResult], object]


def unique_stem(name: str, taken: set[str]) -> str:
    """`a.jpg` and `a.png` must not share a mask, nor may `A.jpg` on a disk that ignores case."""
    stem = base = posixpath.splitext(name)[0]
    copies = 1
    while stem.casefold() in taken:
        copies += 1
        stem = f"{base}~{copies}"
    taken.add(stem.casefold())
    return stem
