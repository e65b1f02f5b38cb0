"""Writing small data sets, and reading them through the product."""

import json
import zlib
from pathlib import Path

import numpy as np
from PIL import Image

from cv_pipeline.data.options import DataOptions
from cv_pipeline.data.prepare import read_dataset

REPOSITORY = Path(__file__).parent.parent


def noise(size=(40, 30), seed=0):
    return Image.fromarray(np.random.default_rng(seed).integers(256, size=(size[1], size[0], 3), dtype=np.uint8))


def save(path, image=None, size=(40, 30), **options):
    """Without `image`, a picture that no other path has."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(image, np.ndarray):
        image = Image.fromarray(image)
    (image or noise(size, zlib.crc32("/".join(path.parts[-3:]).encode()))).save(path, **options)
    return path


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text if isinstance(text, str) else json.dumps(text), encoding="utf-8")
    return path


def exif(orientation):
    tags = Image.Exif()
    tags[0x0112] = orientation
    return tags


def voc(objects, size=(40, 30), file_name="x.jpg"):
    """`objects` are (name, corners) or (name, corners, extra XML)."""
    parts = []
    for name, corners, *extra in objects:
        box = "".join(
            f"<{key}>{value}</{key}>" for key, value in zip(("xmin", "ymin", "xmax", "ymax"), corners, strict=True)
        )
        parts.append(f"<object><name>{name}</name>{''.join(extra)}<bndbox>{box}</bndbox></object>")
    head = f"<filename>{file_name}</filename><size><width>{size[0]}</width><height>{size[1]}</height></size>"
    return f"<annotation>{head}{''.join(parts)}</annotation>"


def options_for(root, **changes):
    defaults = {"format": None, "classes": None, "void": None, "split_seed": 0, "val_share": 0.15, "test_share": 0.15}
    return DataOptions(root=root, cache_dir=Path.home() / "cache", max_lost_share=0.05, **(defaults | changes))


def read(root, task=None, **changes):
    return read_dataset(options_for(root, **changes), task)


def boxes_of(dataset):
    """{image: [(class, corners)]}"""
    return {
        sample.name: [
            (dataset.classes[label], rounded(box))
            for label, box in zip(sample.target.labels, sample.target.xyxy, strict=True)
        ]
        for sample in dataset.samples
    }


def rounded(box):
    return [round(float(value), 3) for value in box]


def kinds(dataset):
    return sorted(problem.kind for problem in dataset.problems)
