"""Images for the page, as data URLs."""

import base64
import io
from collections.abc import Sequence
from pathlib import Path

from PIL import Image

from cv_pipeline.drawing import class_colour
from cv_pipeline.images import UnreadableImage, Window
from cv_pipeline.records import Sample
from cv_pipeline.targets import Target

SMALL, LARGE = 200, 360


def data_url(content: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def css_colour(index: int) -> str:
    return f"#{bytes(class_colour(index)).hex()}"


def drawn(
    picture: Image.Image, long_side: int, original_width: int, target: Target | None = None, classes: Sequence[str] = ()
) -> str:
    """A whole-image label is left to the caption, where it hides nothing."""
    factor = long_side / max(picture.size)
    shown = picture.resize((max(1, round(picture.width * factor)), max(1, round(picture.height * factor))))
    if target is not None and target.spatial:
        target.draw(shown, classes, shown.width / original_width)
    content = io.BytesIO()
    shown.save(content, "JPEG", quality=85, subsampling=0)
    return data_url(content.getvalue(), "image/jpeg")


def sample_pictures(
    root: Path,
    sample: Sample,
    long_side: int,
    targets: Sequence[Target | None],
    classes: Sequence[str] = (),
    window: Window | None = None,
) -> list[str]:
    """The sample's image, or a `window` of it, once for each target."""
    width, height = (window[2] - window[0], window[3] - window[1]) if window else sample.header.size
    try:
        picture = sample.read(root).crop(window) if window else sample.read(root, at_least=long_side)
    except UnreadableImage:
        picture = Image.new("RGB", (long_side, max(1, long_side * height // width)), "grey")
    return [drawn(picture, long_side, width, target, classes) for target in targets]
