"""`pictures/`: each image with its prediction drawn on it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cv_pipeline.inference.card import ModelCard
from cv_pipeline.inference.writers import NamedResult, Writer

_LEAST_SIDE = 320


@contextmanager
def picture_writer(folder: Path, card: ModelCard) -> Iterator[Writer]:
    def write(result: NamedResult) -> None:
        assert result.picture is not None
        # Small images are enlarged, or the captions would cover them.
        scale = -(-_LEAST_SIDE // max(result.picture.size))
        picture = result.picture.resize((result.picture.width * scale, result.picture.height * scale))
        result.prediction.draw(picture, card.classes, scale)
        path = folder / "pictures" / f"{result.stem}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        picture.save(path, quality=90)

    yield write
