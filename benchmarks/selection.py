"""Time and memory of `predict select=100` on generated 64×64 images, with a model and with none.

python -m benchmarks.selection MODEL [--images 10000]
"""

import argparse
import tempfile
from pathlib import Path

from benchmarks.scaling import write_images
from benchmarks.timing import cv_pipeline_command, timed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--images", type=int, default=10_000, help="and then ten times as many")
    asked = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        root = Path(name, "photos")
        for start, count in ((0, asked.images), (asked.images, 10 * asked.images)):
            write_images(root, range(start, count), classes=100)
            for title, options in (("a model", [f"weights={asked.model}"]), ("no model", [])):
                places = (f"{key}={name}/{key} {title} {count}" for key in ("run_dir", "cache_dir"))
                took = timed(cv_pipeline_command("predict", f"source={root}", "select=100", *options, *places))
                print(f"{count:,} images, {title}: {took}", flush=True)


if __name__ == "__main__":
    main()
