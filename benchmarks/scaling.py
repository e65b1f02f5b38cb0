"""Time and peak memory of all that users wait for, at one size and at ten times it, on generated 64×64 images.

python -m benchmarks.scaling [--images 2000]
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.timing import cv_pipeline_command, timed
from cv_pipeline.parallel import parallel_map

API = "import sys, cv_pipeline; cv_pipeline.load(sys.argv[1]).predict(sys.argv[2])"


def write_images(root: Path, numbers: range, classes: int) -> None:
    def write(number: int) -> None:
        rng = np.random.default_rng(number)
        cloud = Image.fromarray(rng.integers(256, size=(6, 6, 3), dtype=np.uint8)).resize((64, 64))
        cloud.save(root / f"{number % classes:03}/{number}.jpg")

    for label in range(classes):
        (root / f"{label:03}").mkdir(parents=True, exist_ok=True)
    for _ in parallel_map(write, numbers):
        pass


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=2_000)
    parser.add_argument("--classes", type=int, default=20)
    asked = parser.parse_args()
    print(f"--help: {timed(cv_pipeline_command('--help'))}; through make: {timed(['make', 'train', 'ARGS=--help'])}")
    with tempfile.TemporaryDirectory() as name:
        root, runs = Path(name, "data"), iter(Path(name, str(number)) for number in range(100))

        def measure(title: str, verb: str, *options: object) -> Path:
            print(
                f"{title}: {timed(cv_pipeline_command(verb, *options, f'run_dir={(folder := next(runs))}'))}",
                flush=True,
            )
            return folder

        for start, count in ((0, asked.images), (asked.images, 10 * asked.images)):
            write_images(root, range(start, count), asked.classes)
            data = f"data.root={root}"
            measure(f"inspect, {count:,} images", "inspect", data, f"cache_dir={next(runs)}")
            run = measure(
                "  train one step", "train", data, "model=light", f"cache_dir={next(runs)}", "trainer.max_steps=1"
            )
            models = [
                run / "model.safetensors",
                measure("  export", "export", f"weights={run}/model.safetensors") / "model.onnx",
            ]
            measure("  evaluate all", "evaluate", data, f"weights={models[0]}", "split=all", f"cache_dir={next(runs)}")
            for model in models:
                if not start:
                    measure(f"  predict one, {model.suffix}", "predict", f"weights={model}", f"source={root}/000/0.jpg")
                measure(f"  predict all, {model.suffix}", "predict", f"weights={model}", f"source={root}")
            print(f"  predict all from Python: {timed([sys.executable, '-c', API, str(models[0]), str(root)])}")


if __name__ == "__main__":
    main()
