"""Time and peak memory of the commands at one size and at ten times it, on generated 64×64 images.

.venv/bin/python benchmarks/scaling.py [--images 20000]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from cv_pipeline.parallel import parallel_map

CLASSES = 200


def write_images(root, numbers):
    def write(number):
        rng = np.random.default_rng(number)
        cloud = Image.fromarray(rng.integers(256, size=(6, 6, 3), dtype=np.uint8)).resize((64, 64))
        cloud.save(root / f"{number % CLASSES:03}/{number}.jpg")

    for label in range(CLASSES):
        (root / f"{label:03}").mkdir(parents=True, exist_ok=True)
    for _ in parallel_map(write, numbers):
        pass


def measure(title, *arguments):
    began = time.monotonic()
    process = subprocess.Popen([sys.executable, "-m", "cv_pipeline", *arguments], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, arguments
    print(f"{title}: {time.monotonic() - began:.1f} s, {usage.ru_maxrss / 1024:,.0f} MB", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--images", type=int, default=20_000)
    small = parser.parse_args().images
    with tempfile.TemporaryDirectory() as name:
        for start, count in ((0, small), (small, 10 * small)):
            root, work = Path(name, "data"), Path(name, str(count))
            write_images(root, range(start, count))
            data = f"data.root={root}", f"cache_dir={work / 'cache'}"
            measure(f"inspect, {count:,} images, cold", "inspect", *data, f"run_dir={work / 'inspect'}")
            short = "model.pretrained=false", "model.width=16", "trainer.max_steps=1", "data.batch_size=256"
            measure(f"train one step, {count:,} images", "train", *data, *short, f"run_dir={work / 'train'}")
            if count == small:
                weights = f"weights={work / 'train/model.safetensors'}"
                # The first 20 of the class folders hold a tenth of the images.
                for source, images in ((root / "0[01]?", count // 10), (root, count)):
                    measure(
                        f"predict, {images:,} images",
                        "predict",
                        weights,
                        f"source={source}",
                        f"run_dir={work / str(images)}",
                    )
            print(f"report of that training: {(work / 'train/report.html').stat().st_size / 1e6:.1f} MB", flush=True)


if __name__ == "__main__":
    main()
