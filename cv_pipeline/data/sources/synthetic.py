"""The built-in data: scenes of shapes and pieces of cloth, written in the formats that users bring."""

import json
import shutil
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from filelock import FileLock
from PIL import Image

from cv_pipeline.catalogue import TASKS
from cv_pipeline.console import progress_bar
from cv_pipeline.data.sources.scenes import ARROW_POINTS, POINTED, SHAPES, SIDE, Scene, draw_scene
from cv_pipeline.data.sources.weaves import FLAWS, draw_weave
from cv_pipeline.files import write_csv
from cv_pipeline.ops import run_lengths
from cv_pipeline.records import SPLITS
from cv_pipeline.targets import VOID
from cv_pipeline.targets.keypoints import HIDDEN, VISIBLE

_ALL_SHAPES = (*SHAPES, *POINTED)


class BuiltInData(NamedTuple):
    write_split: Callable[[Path, str, np.random.Generator, int], None]
    """Takes the root, the split, a generator and the number of images."""
    images: tuple[int, int, int]
    """Of train, val and test."""


def _crowded_scenes(
    rng: np.random.Generator,
    split: str,
    count: int,
    radii: tuple[float, float] = (7, 16),
    names: Sequence[str] = SHAPES,
) -> Iterator[tuple[str, Scene]]:
    for number in range(count):
        drawn = rng.integers(len(names), size=rng.choice(5, p=(0.08, 0.17, 0.25, 0.25, 0.25)))
        yield f"{split}_{number:04}", draw_scene(rng, [_ALL_SHAPES.index(names[one]) for one in drawn], radii)


def _save(image: Image.Image, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, quality=92)


def _write_class_folders(root: Path, split: str, rng: np.random.Generator, count: int) -> None:
    classes = (*SHAPES, "nothing")
    for number in range(count):
        label = number % len(classes)
        scene = draw_scene(rng, [label] if label < len(SHAPES) else [], (12, 24))
        _save(scene.image, root / split / classes[label] / f"{split}_{number:04}.jpg")


def _with_mask(scene: Scene, number: int) -> dict[str, object]:
    code = run_lengths.encode(scene.numbers == number + 1, 0, 0, (SIDE, SIDE))
    return {"segmentation": code, "area": run_lengths.area(code)}


def _with_keypoints(scene: Scene, number: int) -> dict[str, object]:
    """A point outside the picture is not labelled, and one under another shape is hidden."""
    points: list[float] = []
    for x, y in scene.corners[number][list(ARROW_POINTS.values())].round(2).tolist():
        is_inside = 0 <= min(x, y) <= max(x, y) < SIDE
        points += (x, y, HIDDEN if scene.numbers[int(y), int(x)] > number + 1 else VISIBLE) if is_inside else (0, 0, 0)
    return {"keypoints": points, "num_keypoints": sum(map(bool, points[2::3]))}


def _write_coco(
    root: Path,
    split: str,
    rng: np.random.Generator,
    count: int,
    *,
    names: Sequence[str] = SHAPES,
    radii: tuple[float, float] = (7, 16),
    more: Callable[[Scene, int], dict[str, object]] = lambda scene, number: {},
    points: Sequence[str] = (),
) -> None:
    images, annotations = [], list[dict[str, object]]()
    for image_id, (name, scene) in enumerate(_crowded_scenes(rng, split, count, radii, names), 1):
        _save(scene.image, root / split / f"{name}.jpg")
        images.append({"id": image_id, "file_name": f"{name}.jpg", "width": SIDE, "height": SIDE})
        for number, (shape, (x0, y0, x1, y1)) in enumerate(scene.objects):
            ids = {"id": len(annotations) + 1, "image_id": image_id, "category_id": names.index(_ALL_SHAPES[shape]) + 1}
            box = {"bbox": [x0, y0, x1 - x0, y1 - y0], "area": (x1 - x0) * (y1 - y0), "iscrowd": 0}
            annotations.append({**ids, **box, **more(scene, number)})
    further = {"keypoints": list(points)} if points else {}
    categories = [{"id": number, "name": name, **further} for number, name in enumerate(names, 1)]
    (root / "annotations").mkdir(exist_ok=True)
    document = {"images": images, "annotations": annotations, "categories": categories}
    (root / "annotations" / f"instances_{split}.json").write_text(json.dumps(document))


def _write_dota(root: Path, split: str, rng: np.random.Generator, count: int) -> None:
    (folder := root / split / "labelTxt").mkdir(parents=True)
    for name, scene in _crowded_scenes(rng, split, count, (10, 18), ("plank", "square")):
        _save(scene.image, root / split / "images" / f"{name}.jpg")
        rows = (
            " ".join([*(f"{value:.1f}" for value in corners.ravel()), _ALL_SHAPES[shape], "0\n"])
            for (shape, _), corners in zip(scene.objects, scene.corners, strict=True)
        )
        (folder / f"{name}.txt").write_text("".join(rows))


def _write_masks(root: Path, split: str, rng: np.random.Generator, count: int) -> None:
    for name, scene in _crowded_scenes(rng, split, count):
        _save(scene.image, root / "images" / split / f"{name}.jpg")
        _save(Image.fromarray(scene.mask), root / "masks" / split / f"{name}.png")
    (root / "classes.txt").write_text("\n".join(("background", *SHAPES, "")))


def _write_weaves(root: Path, split: str, rng: np.random.Generator, count: int) -> None:
    """In MVTec's layout. Every second held-out image has a flaw."""
    for number in range(count):
        flaw = FLAWS[number // 2 % len(FLAWS)] if split != "train" and number % 2 else None
        image, mask = draw_weave(rng, flaw)
        _save(image, root / split / (flaw or "good") / f"{split}_{number:04}.png")
        if flaw:
            _save(mask, root / "ground_truth" / flaw / f"{split}_{number:04}_mask.png")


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


CLASS_FOLDERS = BuiltInData(_write_class_folders, (2400, 300, 300))
TABLE_OF_LABELS = BuiltInData(partial(_write_table, ["labels"], _shapes_present), (2400, 300, 300))
TABLE_OF_NUMBERS = BuiltInData(
    partial(_write_table, ["shapes", "per_cent_covered"], _count_and_cover), (1600, 200, 200)
)
COCO_BOXES = BuiltInData(_write_coco, (800, 150, 150))
COCO_MASKS = BuiltInData(partial(_write_coco, more=_with_mask), (800, 150, 150))
COCO_KEYPOINTS = BuiltInData(
    partial(_write_coco, names=["arrow"], radii=(11, 20), more=_with_keypoints, points=list(ARROW_POINTS)),
    (800, 150, 150),
)
DOTA_BOXES = BuiltInData(_write_dota, (800, 150, 150))
MASK_IMAGES = BuiltInData(_write_masks, (800, 100, 100))
WOVEN_PARTS = BuiltInData(_write_weaves, (300, 120, 120))


def write_scenes(root: Path, task: str, counts: tuple[int, ...], seed: int = 0) -> None:
    """`counts` are the images of train, val and test."""
    with progress_bar("Drawing the built-in data", sum(counts)) as bar:
        for number, (split, count) in enumerate(zip(SPLITS, counts, strict=True)):
            TASKS[task].built_in_data.write_split(root, split, np.random.default_rng([seed, number]), count)
            bar.update(count)


def built_in_data(parent: Path, task: str) -> Path:
    """The folder of a task's built-in data, which is written the first time."""
    root = parent / f"shapes-{task}"
    parent.mkdir(parents=True, exist_ok=True)
    with FileLock(parent / ".shapes.lock"):
        if not root.exists():
            unfinished = parent / f".{root.name}.partial"
            shutil.rmtree(unfinished, ignore_errors=True)
            write_scenes(unfinished, task, TASKS[task].built_in_data.images)
            unfinished.rename(root)
    return root
