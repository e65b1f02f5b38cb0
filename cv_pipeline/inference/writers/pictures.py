"""`pictures/`: each image or video with its predictions drawn on it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from cv_pipeline.drawing import GREEN, RED, tag
from cv_pipeline.errors import RunError
from cv_pipeline.inference.card import ModelCard
from cv_pipeline.inference.sources.video import opencv
from cv_pipeline.inference.writers import NamedResult, Writer

_LEAST_SIDE = 320
_VERDICT_COLOURS = {"pass": GREEN, "fail": RED}
_LONGEST_GAP = 60
"""Seconds. A timestamp may be wrong."""


class _VideoFile:
    """MPEG-4 in an MP4 file. OpenCV's wheels have no H.264 encoder, as the usual one is under the GPL."""

    def __init__(self, path: Path, size: tuple[int, int], rate: float) -> None:
        cv2, self.path, self.frames = opencv(), path, 0
        self.size, self.rate = (size[0] + size[0] % 2, size[1] + size[1] % 2), max(0.01, round(rate, 2))
        self.writer: Any = cv2.VideoWriter(
            str(path), cv2.CAP_FFMPEG, cv2.VideoWriter_fourcc(*"mp4v"), self.rate, self.size
        )
        if not self.writer.isOpened():
            raise RunError(f"Cannot write {path}, a video of {size[0]}×{size[1]}. Leave out save.pictures.")

    def write(self, picture: Image.Image, time: float) -> None:
        """Frames that come unevenly are repeated or left out, so that the video keeps time."""
        picture = picture if picture.size == self.size else picture.resize(self.size)
        pixels = np.frombuffer(picture.tobytes("raw", "BGR"), np.uint8).reshape(*self.size[::-1], 3)
        for _ in range(min(round(time * self.rate) + 1 - self.frames, 1 + round(_LONGEST_GAP * self.rate))):
            self.writer.write(pixels)
            self.frames += 1


@contextmanager
def picture_writer(folder: Path, card: ModelCard) -> Iterator[Writer]:
    video: _VideoFile | None = None

    def write(result: NamedResult) -> None:
        nonlocal video
        assert result.picture is not None
        # Small images are enlarged, or the captions would cover them.
        scale = -(-_LEAST_SIDE // max(result.picture.size))
        picture = result.picture.resize((result.picture.width * scale, result.picture.height * scale))
        result.prediction.draw(picture, card.classes, scale)
        if verdict := card.decoding.verdict(result.defect_score):
            text, colour = f"{verdict['verdict']} {result.defect_score:.2f}", _VERDICT_COLOURS[str(verdict["verdict"])]
            tag(picture, text, (0, picture.height), colour)
        path = folder / "pictures" / f"{result.stem}.{'mp4' if result.moment else 'jpg'}"
        path.parent.mkdir(parents=True, exist_ok=True)
        if result.moment is None:
            picture.save(path, quality=90)
            return
        if video is None or video.path != path:
            open_video.close()
            video = _VideoFile(path, picture.size, result.moment.rate)
            open_video.callback(video.writer.release)
        video.write(picture, result.moment.time)

    with ExitStack() as open_video:
        yield write
