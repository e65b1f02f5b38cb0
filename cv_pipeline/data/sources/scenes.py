"""Seeded scenes of shapes."""

from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from cv_pipeline.arrays import Floats
from cv_pipeline.images import Pixels
from cv_pipeline.targets import VOID

SIDE = 64
SHAPES = ("disc", "ring", "square", "triangle", "star")

POINTED = ("arrow", "plank")
"""These have a direction, and are numbered after `SHAPES`."""
ARROW_POINTS = {"tip": 0, "right_barb": 1, "tail": 4, "left_barb": 7}
"""Their places among an arrow's corners."""

_TEMPLATES = {
    "arrow": [(1, 0), (0.2, 0.65), (0.2, 0.25), (-1, 0.25), (-1, 0), (-1, -0.25), (0.2, -0.25), (0.2, -0.65)],
    "plank": [(1, 0.3), (-1, 0.3), (-1, -0.3), (1, -0.3)],
}
_OUTLINES = {"disc": (24, 1.0), "ring": (24, 1.0), "square": (4, 1.0), "triangle": (3, 1.0), "star": (10, 0.5)}
"""Corners, and the radius of every second one."""
_ROWS, _COLUMNS = np.mgrid[:SIDE, :SIDE]


class Scene(NamedTuple):
    image: Image.Image
    objects: list[tuple[int, tuple[int, int, int, int]]]
    """Each object's shape, and its box as x0, y0, x1, y1."""
    corners: list[Floats]
    """Each object's (N, 2), also where they are hidden or outside."""
    numbers: Pixels
    """The object that shows at each pixel, from 1."""
    mask: Pixels
    """0 is background, and 1 + shape an object. The bar that may cross the scene is void."""


def _silhouette(rng: np.random.Generator, shape: str, radius: float) -> tuple[Image.Image, Floats]:
    x, y = rng.uniform(0.8 * radius, SIDE - 0.8 * radius, 2)
    turn = rng.uniform(0, 2 * np.pi)
    if shape in _TEMPLATES:
        along, across = np.array(_TEMPLATES[shape]).T
        angles, radii = turn + np.arctan2(across, along), radius * np.hypot(along, across)
    else:
        count, dent = _OUTLINES[shape]
        angles, radii = turn + np.arange(count) * 2 * np.pi / count, radius * np.resize([1.0, dent], count)
    corners, silhouette = (
        np.column_stack([x + radii * np.cos(angles), y + radii * np.sin(angles)]),
        Image.new("1", (SIDE, SIDE)),
    )
    pen = ImageDraw.Draw(silhouette)
    pen.polygon(corners.ravel().tolist(), fill=1)
    if shape == "ring":
        pen.circle((x, y), 0.45 * radius, fill=0)
    return silhouette, corners


def _draw_clutter(rng: np.random.Generator, image: Image.Image) -> None:
    pen = ImageDraw.Draw(image)
    for _ in range(rng.integers(2, 6)):
        pen.line(rng.uniform(0, SIDE, 4).tolist(), fill=tuple(rng.integers(256, size=3).tolist()))
        pen.circle(
            rng.uniform(0, SIDE, 2).tolist(), rng.uniform(1, 2.5), fill=tuple(rng.integers(256, size=3).tolist())
        )


def draw_scene(rng: np.random.Generator, shapes: list[int], radii: tuple[float, float]) -> Scene:
    """Striped shapes of any colour on a cloudy, cluttered ground. They may partly hide each other."""
    ground = rng.uniform(50, 205, 3)
    clouds = (ground + rng.normal(0, 22, (5, 5, 3))).clip(0, 255).astype(np.uint8)
    image = Image.fromarray(clouds).resize((SIDE, SIDE), Image.Resampling.BICUBIC)
    _draw_clutter(rng, image)
    pixels, mask, objects = np.array(image, np.float32), np.zeros((SIDE, SIDE), np.uint8), []
    covered, corners, numbers = list[Pixels](), [], np.zeros_like(mask)
    for shape in shapes:
        silhouette, outline = _silhouette(rng, (*SHAPES, *POINTED)[shape], rng.uniform(*radii))
        inside = np.asarray(silhouette)
        if any((inside & other).sum() > 0.2 * min(inside.sum(), other.sum()) for other in covered):
            continue
        colour = max(rng.uniform(20, 235, (3, 3)), key=lambda colour: float(np.abs(colour - ground).sum()))
        stripes = 16 * np.sin(rng.normal(0, 0.8) * _ROWS + rng.normal(0, 0.8) * _COLUMNS)
        pixels[inside], mask[inside] = colour + stripes[inside][:, None], 1 + shape
        box = silhouette.getbbox()
        assert box is not None
        objects.append((shape, box))
        covered.append(inside)
        corners.append(outline)
        numbers[inside] = len(objects)
    if rng.random() < 0.35:
        angle = rng.uniform(0, np.pi)
        bar = (
            np.abs((_COLUMNS - SIDE / 2) * np.cos(angle) + (_ROWS - SIDE / 2) * np.sin(angle) - rng.uniform(-20, 20))
            < 1.3
        )
        pixels[bar], mask[bar] = rng.uniform(0, 255, 3), VOID
    pixels += 6 * rng.standard_normal(pixels.shape, np.float32)
    return Scene(Image.fromarray(pixels.clip(0, 255).astype(np.uint8)), objects, corners, numbers, mask)
