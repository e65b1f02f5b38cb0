"""Writing small data sets, and reading them through the product."""

import csv
import json
import signal
import struct
import subprocess
import sys
import time
import zlib
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image
from safetensors.numpy import load_file

from cv_pipeline.catalogue import TASKS
from cv_pipeline.data.dataset.reading import read_dataset
from cv_pipeline.data.options import DataOptions
from cv_pipeline.data.sources.scenes import draw_scene
from cv_pipeline.nets.architectures import architecture_class
from cv_pipeline.nets.spec import Architecture

REPOSITORY = Path(__file__).parent.parent
WITH_GRADIENTS = [task for task in TASKS if task != "anomaly"]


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


def network_for(task, encoder, classes, size, depth=4, own=None, **more):
    name = TASKS[task].architecture
    sizes = {"width": 16, "depth": depth, "min_stride": 4, "max_stride": 16}
    architecture = Architecture(name=name, encoder=encoder, **sizes | more)
    return architecture_class(name)(architecture, classes, size, own=own)


def boxes_of(dataset):
    """{image: [(class, corners)]}"""
    return {
        sample.name: [
            (dataset.classes[label], rounded(box))
            for label, box in zip(sample.target.labels, sample.target.xyxy, strict=True)
        ]
        for sample in dataset.samples
    }


def texts_of(dataset):
    """{image: what its label says}"""
    return {sample.name: sample.target.text(dataset.classes) for sample in dataset.samples}


def rounded(box):
    return [round(float(value), 3) for value in box]


def kinds(dataset):
    return sorted(problem.kind for problem in dataset.problems)


def logged(folder, column):
    """The rows of a run's CSV log that have `column`."""
    with (folder / "logs/metrics.csv").open() as file:
        return [row for row in csv.DictReader(file) if row[column]]


def same_weights(first, second):
    ours, theirs = (load_file(folder / "model.safetensors") for folder in (first, second))
    return all(np.array_equal(ours[name], theirs[name]) for name in ours)


def wandb_records(folder):
    """Reads back a run's one `.wandb` file, which is a LevelDB log of protocol buffers."""
    from wandb.proto.wandb_internal_pb2 import Record

    block, header = 32768, 7
    [path] = folder.glob("wandb/offline-run-*/*.wandb")
    content, at, parts, records = path.read_bytes(), header, b"", []
    while at + header <= len(content):
        if block - at % block < header:
            at += block - at % block
            continue
        _, length, part = struct.unpack_from("<IHB", content, at)
        parts, at = parts + content[at + header : at + header + length], at + header + length
        if part in (1, 4):
            records.append(Record.FromString(parts))
            parts = b""
    return records


@contextmanager
def started(*arguments, launcher=("-m", "cv_pipeline"), **options):
    """The command line in a process of its own. Its input stays open and silent, so that a prompt would hang."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    # A shell that started the tests in the background has switched Ctrl-C off.
    options = pipes | {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)} | options
    with subprocess.Popen([sys.executable, *launcher, *map(str, arguments)], **options) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_until(condition, process=None):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        assert process is None or process.poll() is None, process.stderr.read()
        time.sleep(0.01)


def scenes(count, seed=0):
    """Pictures like the built-in data's, on which the models in `fixtures` find something."""
    rng = np.random.default_rng(seed)
    return [draw_scene(rng, [0, 1, 2], (9, 14)).image for _ in range(count)]


def released_model(name):
    return next((REPOSITORY / "tests/fixtures").glob(f"format-*/{name}/model.safetensors"))


@contextmanager
def serving(weights, *options, **process_options):
    """The server in a process of its own, and the address that it printed."""
    with started("serve", f"weights={weights}", "port=0", *options, **process_options) as process:
        line = process.stdout.readline()
        assert line.startswith("Serving on "), process.stderr.read()
        yield process, line.split()[-1]


def sparse_blocks(root, count=24, side=16, size=(320, 250), each=1):
    """Red blocks of this `side` on blue, with their boxes."""
    rng = np.random.default_rng(0)
    for number in range(count):
        picture, corners = Image.new("RGB", size, (0, 0, 255)), rng.integers(0, np.subtract(size, side), (each, 2))
        for x, y in corners:
            picture.paste((255, 0, 0), (x, y, x + side, y + side))
        save(root / f"JPEGImages/{number}.png", picture)
        boxes = [("block", (x + 1, y + 1, x + side, y + side)) for x, y in corners]
        write(root / f"Annotations/{number}.xml", voc(boxes, size))
    return root
