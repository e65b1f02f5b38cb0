"""Generated large scenes with small objects, for testing and timing crops and tiles."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from cv_pipeline.files import write_csv
from cv_pipeline.images import Pixels, Window
from cv_pipeline.records import SPLITS

SHAPES = ("disc", "square")
_CELL = 32


def draw_large_scene(
    rng: np.random.Generator, size: tuple[int, int], objects: int, side: int = 10
) -> tuple[Image.Image, list[tuple[int, Window]], Pixels]:
    """Discs and squares of about `side` pixels and of any colour, among lines and dots of the same colours.

    Gives the picture, each object's shape and box, and a mask of 1 + shape.
    """
    clouds = rng.uniform(70, 150, (size[1] // 128 + 2, size[0] // 128 + 2, 3)).astype(np.uint8)
    image, mask = Image.fromarray(clouds).resize(size, Image.Resampling.BICUBIC), Image.new("L", size)
    pen, mask_pen = ImageDraw.Draw(image), ImageDraw.Draw(mask)

    def colour() -> tuple[int, ...]:
        return tuple(rng.permutation([rng.integers(200, 256), *rng.integers(256, size=2)]).tolist())

    for x, y, across, down in rng.uniform([0, 0, -60, -60], [*size, 60, 60], (size[0] * size[1] // 8000, 4)).tolist():
        pen.line((x, y, x + across, y + down), colour(), int(rng.integers(1, 3)))
        pen.circle((x + down, y - across), rng.uniform(1, 2), colour())
    # One object at most in each cell of a grid keeps them apart. The grid moves, so that it says nothing of tiles.
    columns, rows = size[0] // _CELL - 1, size[1] // _CELL - 1
    shift, found = rng.integers(_CELL, size=2), []
    for cell in rng.choice(columns * rows, objects, replace=False):
        shape, across = int(rng.integers(len(SHAPES))), side + int(rng.integers(-1, 2))
        x, y = (np.array(divmod(cell, rows)) * _CELL + shift + rng.integers(_CELL - across - 2, size=2)).tolist()
        for target, fill in ((pen, colour()), (mask_pen, 1 + shape)):
            (target.rectangle if shape else target.ellipse)((x, y, x + across - 1, y + across - 1), fill=fill)
        found.append((shape, (x, y, x + across, y + across)))
    noisy = np.asarray(image) + rng.integers(-8, 9, (size[1], size[0], 1), np.int16)
    return Image.fromarray(noisy.clip(0, 255).astype(np.uint8)), found, np.asarray(mask)


def write_large_scenes(root: Path, task: str, counts: tuple[int, ...], size: int, objects: int, seed: int = 0) -> None:
    """`counts` are the images of train, val and test. Every fifth is empty. Masks call all objects one class."""
    rows: list[list[object]] = [["image", "label", "x0", "y0", "x1", "y1"]]
    for number, (split, count) in enumerate(zip(SPLITS, counts, strict=True)):
        rng = np.random.default_rng([seed, number])
        for name in (f"{split}/{split}_{index}" for index in range(count)):
            image, found, mask = draw_large_scene(rng, (size, size), 0 if name[-1] in "49" else objects)
            (root / "images" / split).mkdir(parents=True, exist_ok=True)
            image.save(root / f"images/{name}.jpg", quality=92)
            rows += [[f"images/{name}.jpg", SHAPES[shape], *box] for shape, box in found] or [[f"images/{name}.jpg"]]
            if task == "segmentation":
                (root / "masks" / split).mkdir(parents=True, exist_ok=True)
                Image.fromarray(mask > 0).save(root / f"masks/{name}.png")
    if task == "detection":
        write_csv(root / "boxes.csv", rows)
    else:
        (root / "classes.txt").write_text("background\nobject\n", encoding="utf-8")
