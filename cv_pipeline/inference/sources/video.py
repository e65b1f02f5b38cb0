"""The frames of a video file, a camera or a network stream, decoded by OpenCV."""

import os
import queue
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from PIL import Image

from cv_pipeline.console import counted, say
from cv_pipeline.images import UnreadableImage
from cv_pipeline.inference.sources.frames import Frame, ImageFile, Moment

USUAL_RATE = 30.0
_MOST_RATE = 1000
_TIMEOUT_MILLISECONDS = 10_000
_LEAST_MISSING_SECONDS, _LEAST_MISSING_FRAMES = 0.25, 3
_MOST_FAILED_IN_A_ROW, _MOST_TOP_LEVEL_PARTS = 1000, 100_000


def opencv() -> Any:
    """FFmpeg's and OpenCV's own logs would repeat what we say, with any password that a URL holds."""
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
    import cv2

    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    return cv2


def _without_secrets(url: str) -> str:
    with suppress(ValueError):
        # A password with a slash in it reaches into the path.
        if "@" not in (parts := urlsplit(url)).path:
            return f"{parts.scheme}://{parts.hostname or ''}{f':{parts.port}' if parts.port else ''}{parts.path}"
    return f"{url.partition(':')[0]}://"


def _has_all_its_bytes(path: Path) -> bool:
    """By the sizes that an MP4's boxes or a Matroska file's elements state. False for any other container."""
    size, at = path.stat().st_size, 0
    with path.open("rb") as file:
        is_matroska = file.read(4) == b"\x1aE\xdf\xa3"
        for _ in range(_MOST_TOP_LEVEL_PARTS):
            file.seek(at)
            if len(head := file.read(16)) < 5 or not (is_matroska or head[4:8].isalnum()):
                break
            if is_matroska:
                # After an id of four bytes, the size's leading zeros say how long it is.
                width = 9 - head[4].bit_length()
                at += 4 + width + int.from_bytes(head[4 : 4 + width]) % 2 ** (7 * width)
            else:
                at += int.from_bytes(head[8:] if head[:4] == b"\0\0\0\1" else head[:4]) or size - at
            if at >= size:
                break
    return at == size


class Video:
    """Can be read once. Frames are upright, and counted from 0."""

    def __init__(self, source: ImageFile | str, stride: int = 1) -> None:
        """Text is a camera's number or a stream's URL."""
        cv2, self.stride = opencv(), stride
        waits = [cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, _TIMEOUT_MILLISECONDS]
        waits += [cv2.CAP_PROP_READ_TIMEOUT_MSEC, _TIMEOUT_MILLISECONDS]
        if isinstance(source, ImageFile):
            # OpenCV takes only names that are text.
            self.file, path = source, str(source.path.absolute())
            is_text = path == path.encode(errors="replace").decode()
            self.capture = cv2.VideoCapture(path if is_text else "", cv2.CAP_FFMPEG)
            reason = "not a video, or one that was cut off before its index" if is_text else "its name is no text"
        elif source.isdigit():
            self.file, self.capture = ImageFile(Path(), f"camera {source}"), cv2.VideoCapture(int(source))
            reason = "there is no such camera, or it is in use"
        else:
            self.file = ImageFile(Path(), _without_secrets(source))
            self.capture, reason = cv2.VideoCapture(source, cv2.CAP_FFMPEG, waits), "no video came from there"
        if not self.capture.isOpened():
            raise UnreadableImage(self.file.name, reason)
        self.capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
        rate, frames = (self.capture.get(key) for key in (cv2.CAP_PROP_FPS, cv2.CAP_PROP_FRAME_COUNT))
        self.rate: float = rate if 0 < rate <= _MOST_RATE else USUAL_RATE
        self.declared = int(frames) if 0 < frames < 2**31 and self.rate == rate else 0
        """Its frames, by its own account. 0 if it gives none."""
        self.is_local = isinstance(source, ImageFile)
        across, down = (self.capture.get(key) for key in (cv2.CAP_PROP_SAR_NUM, cv2.CAP_PROP_SAR_DEN))
        stretch = across / down if across > 0 and down > 0 and 1 / 4 <= across / down <= 4 else 1
        self.stretch = (1, stretch) if self.capture.get(cv2.CAP_PROP_ORIENTATION_META) % 180 == 90 else (stretch, 1)
        """Of the width and the height, where the stored pixels are not square."""
        self.is_live = isinstance(source, str) and not self.declared

    def __iter__(self) -> Iterator[Frame]:
        return self._newest() if self.is_live else self._decoded(threading.Event())

    def _grabbed(self, stop: threading.Event) -> Iterator[int]:
        """The number of each frame that can be decoded. A file may go on after some that cannot."""
        failed, lost = 0, 0
        for number in count():
            if stop.is_set():
                break
            if self.capture.grab():
                failed, lost = 0, lost + failed
                yield number
            elif (failed := failed + 1) > _MOST_FAILED_IN_A_ROW * self.is_local or number >= self.declared:
                break
        if lost:
            say(f"{self.file.name} is damaged: {counted(lost, 'frame')} in it could not be decoded.")

    def _decoded(self, stop: threading.Event) -> Iterator[Frame]:
        cv2, began, number, seconds = opencv(), time.monotonic(), -1, -1 / self.rate
        try:
            for number in self._grabbed(stop):
                stamp = time.monotonic() - began if self.is_live else self.capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
                # A raw stream has no timestamps.
                seconds = stamp if stamp > seconds else seconds + 1 / self.rate
                if number % self.stride == 0 and (pixels := self.capture.retrieve()[1]) is not None:
                    picture = Image.frombuffer("RGB", pixels.shape[1::-1], pixels, "raw", "BGR", 0, 1)
                    if self.stretch != (1, 1):
                        picture = picture.resize(
                            (round(picture.width * self.stretch[0]), round(picture.height * self.stretch[1]))
                        )
                    yield Frame(picture, self.file, Moment(number, round(seconds, 4), self.rate / self.stride))
        finally:
            self.capture.release()
        self._say_if_cut(number + 1, seconds + 1 / self.rate)

    def _say_if_cut(self, frames: int, seconds: float) -> None:
        """A whole file may declare more than it shows: if it was trimmed without encoding, or its sound is longer."""
        whole = self.declared / self.rate
        is_short = frames + _LEAST_MISSING_FRAMES <= self.declared and seconds + _LEAST_MISSING_SECONDS < whole
        if is_short and not (self.is_local and _has_all_its_bytes(self.file.path)):
            say(f"{self.file.name} ends after {seconds:.1f} of its {whole:.1f} seconds: it is truncated or damaged.")

    def _newest(self) -> Iterator[Frame]:
        """Frames that come while the model is busy are dropped, so that it never falls behind."""
        waiting, stop = queue.SimpleQueue[Frame | None](), threading.Event()

        def read() -> None:
            try:
                for frame in self._decoded(stop):
                    with suppress(queue.Empty):
                        waiting.get_nowait()
                    waiting.put(frame)
            finally:
                waiting.put(None)

        (reader := threading.Thread(target=read, daemon=True)).start()
        try:
            yield from iter(waiting.get, None)
            say(f"No more frames come from {self.file.name}.")
        finally:
            stop.set()
            reader.join()
