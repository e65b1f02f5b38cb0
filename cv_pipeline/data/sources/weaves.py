"""Seeded pictures of woven cloth, whole or with a flaw."""

import numpy as np
from PIL import Image, ImageDraw

from cv_pipeline.images import Pixels

FLAWS = ("cut", "hole", "stain")
_PITCH = 8


def _flaw_region(rng: np.random.Generator, flaw: str, side: int) -> Pixels:
    region, centre = Image.new("L", (side, side)), rng.uniform(10, side - 10, 2)
    if flaw == "cut":
        angle = rng.uniform(0, np.pi)
        reach = rng.uniform(5, 10) * np.array([np.cos(angle), np.sin(angle)])
        ImageDraw.Draw(region).line([*(centre - reach), *(centre + reach)], 255, 2)
    else:
        ImageDraw.Draw(region).circle(centre.tolist(), rng.uniform(2.5, 4) * (1 if flaw == "hole" else 1.6), 255)
    return np.asarray(region)


def draw_weave(rng: np.random.Generator, flaw: str | None, side: int = 64) -> tuple[Image.Image, Image.Image]:
    """The picture, and the mask of its flaw. The cloth shifts, turns a little, and is lit unevenly."""
    angle, (rows, columns) = rng.normal(0, 0.05), np.mgrid[:side, :side] + rng.uniform(0, 2 * _PITCH, (2, 1, 1))
    along = np.pi * (columns * np.cos(angle) + rows * np.sin(angle)) / _PITCH
    across = np.pi * (rows * np.cos(angle) - columns * np.sin(angle)) / _PITCH
    threads = np.where(np.sin(along) * np.sin(across) > 0, np.abs(np.sin(along)), np.abs(np.sin(across)))
    light = Image.fromarray(rng.normal(1, 0.07, (3, 3)).astype(np.float32)).resize(
        (side, side), Image.Resampling.BICUBIC
    )
    pixels = ((0.55 + 0.45 * threads) * np.asarray(light))[..., None] * (190, 165, 125)
    region = np.zeros((side, side), np.uint8) if flaw is None else _flaw_region(rng, flaw, side)
    shade = {"cut": (1.35, 1.4, 1.5), "hole": (0.45, 0.45, 0.5), "stain": (0.85, 0.7, 0.7)}
    pixels[region > 0] *= shade[flaw] if flaw else 1
    pixels += rng.normal(0, 5, pixels.shape)
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8)), Image.fromarray(region)
