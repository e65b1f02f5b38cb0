"""The built-in data: seeded scenes of shapes, written in the formats that users bring."""

import json
import shutil
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from filelock import FileLock
from PIL import Image, ImageDraw

from cv_pipeline.console import progress_bar
from cv_pipeline.files import write_csv
from cv_pipeline.images import Pixels
from cv_pipeline.records import SPLITS
from cv_pipeline.targets import VOID

SIDE = 64
SHAPES = ("disc", "ring", "square", "triangle", "star")
IMAGES = {
    "classification": (2400, 300, 300),
    "multilabel": (2400, 300, 300),
    "regression": (1600, 200, 200),
    "detection": (800, 150, 150),
    "segmentation": (800, 100, 100),
}

_OUTLINES = {"disc": (24, 1.0), "ring": (24, 1.0), "square": (4, 1.0), "triangle": (3, 1.0), "star": (10, 0.5)}
"""Corners, and the radius of every second one."""
_ROWS, _COLUMNS = np.mgrid[:SIDE, :SIDE]


class Scene(NamedTuple):
    image: Image.Image
    objects: list[tuple[int, tuple[int, int, int, int]]]
    """Each object's shape, and its box as x0, y0, x1, y1."""
    mask: Pixels
    """0 is background, and 1 + shape an object. The bar that may cross the scene is void."""


def _silhouette(rng: np.random.Generator, shape: str, radius: float) -> Image.Image:
    corners, dent = _OUTLINES[shape]
    x, y = rng.uniform(0.8 * radius, SIDE - 0.8 * radius, 2)
    angles = rng.uniform(0, 2 * np.pi) + np.arange(corners) * 2 * np.pi / corners
    radii = radius * np.resize([1.0, dent], corners)
    silhouette = Image.new("1", (SIDE, SIDE))
    pen = ImageDraw.Draw(silhouette)
    pen.polygon(list(zip(x + radii * np.cos(angles), y + radii * np.sin(angles), strict=True)), fill=1)
    if shape == "ring":
        pen.circle((x, y), 0.45 * radius, fill=0)
    return silhouette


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
    covered: list[Pixels] = []
    for shape in shapes:
        silhouette = _silhouette(rng, SHAPES[shape], rng.uniform(*radii))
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
    if rng.random() < 0.35:
        angle = rng.uniform(0, np.pi)
        bar = (
            np.abs((_COLUMNS - SIDE / 2) * np.cos(angle) + (_ROWS - SIDE / 2) * np.sin(angle) - rng.uniform(-20, 20))
            < 1.3
        )
        pixels[bar], mask[bar] = rng.uniform(0, 255, 3), VOID
    pixels += 6 * rng.standard_normal(pixels.shape, np.float32)
    return Scene(Image.fromarray(pixels.clip(0, 255).astype(np.uint8)), objects, mask)


def _crowded_scenes(
    rng: np.random.Generator, split: str, count: int, radii: tuple[float, float] = (7, 16)
) -> Iterator[tuple[str, Scene]]:
    for number in range(count):
        shapes = rng.integers(len(SHAPES), size=rng.choice(5, p=(0.08, 0.17, 0.25, 0.25, 0.25))).tolist()
        yield f"{split}_{number:04}", draw_scene(rng, shapes, radii)


def _save(image: Image.Image, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, quality=92)


def _write_class_folders(root: Path, split: str, rng: np.random.Generator, count: int) -> None:
    classes = (*SHAPES, "nothing")
    for number in range(count):
        label = number % len(classes)
        scene = draw_scene(rng, [label] if label < len(SHAPES) else [], (12, 24))
        _save(scene.image, root / split / classes[label] / f"{split}_{number:04}.jpg")


def _write_coco(root: Path, split: str, rng: np.random.Generator, count: int) -> None:
    images, annotations = [], list[dict[str, object]]()
    for image_id, (name, scene) in enumerate(_crowded_scenes(rng, split, count), 1):
        _save(scene.image, root / split / f"{name}.jpg")
        images.append({"id": image_id, "file_name": f"{name}.jpg", "width": SIDE, "height": SIDE})
        for shape, (x0, y0, x1, y1) in scene.objects:
            ids = {"id": len(annotations) + 1, "image_id": image_id, "category_id": shape + 1}
            annotations.append({**ids, "bbox": [x0, y0, x1 - x0, y1 - y0], "area": (x1 - x0) * (y1 - y0), "iscrowd": 0})
    categories = [{"id": number, "name": name} for number, name in enumerate(SHAPES, 1)]
    (root / "annotations").mkdir(exist_ok=True)
    document = {"images": images, "annotations": annotations, "categories": categories}
    (root / "annotations" / f"instances_{split}.json").write_text(json.dumps(document))


def _write_masks(root: Path, split: str, rng: np.random.Generator, count: int) -> None:
    for name, scene in _crowded_scenes(rng, split, count):
        _save(scene.image, root / "images" / split / f"{name}.jpg")
        _save(Image.fromarray(scene.mask), root / "masks" / split / f"{name}.png")
    (root / "classes.txt").write_text("\n".join(("background", *SHAPES, "")))


def _write_table(
    headers: list[str],
    cells: Callable[[Scene], list[object]],
    root: Path,
    split: str,
    rng: np.random.Generator,
    count: int,
) -> None:
    rows: list[list[object]] = [["image", *headers]]
    for name, scene in _crowded_scenes(rng, split, count, (12, 18)):
        _save(scene.image, root / "images" / f"{name}.jpg")
        rows.append([f"images/{name}.jpg", *cells(scene)])
    write_csv(root / f"{split}.csv", rows)


def _shapes_present(scene: Scene) -> list[object]:
    return [";".join(sorted({SHAPES[shape] for shape, _ in scene.objects}))]


def _count_and_cover(scene: Scene) -> list[object]:
    return [len(scene.objects), round(100 * float(np.mean((scene.mask > 0) & (scene.mask != VOID))), 2)]


_WRITERS: dict[str, Callable[[Path, str, np.random.Generator, int], None]] = {
    "classification": _write_class_folders,
    "multilabel": partial(_write_table, ["labels"], _shapes_present),
    "regression": partial(_write_table, ["shapes", "per_cent_covered"], _count_and_cover),
    "detection": _write_coco,
    "segmentation": _write_masks,
}


def write_scenes(root: Path, task: str, counts: tuple[int, ...], seed: int = 0) -> None:
    """`counts` are the images of train, val and test."""
    with progress_bar("Drawing the built-in data", sum(counts)) as bar:
        for number, (split, count) in enumerate(zip(SPLITS, counts, strict=True)):
            _WRITERS[task](root, split, np.random.default_rng([seed, number]), count)
            bar.update(count)


def built_in_data(parent: Path, task: str) -> Path:
    """The folder of a task's built-in data, which is written the first time."""
    root = parent / f"shapes-{task}"
    parent.mkdir(parents=True, exist_ok=True)
    with FileLock(parent / ".shapes.lock"):
        if not root.exists():
            unfinished = parent / f".{root.name}.partial"
            shutil.rmtree(unfinished, ignore_errors=True)
            write_scenes(unfinished, task, IMAGES[task])
            unfinished.rename(root)
    return root
