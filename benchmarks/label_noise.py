"""Change 5% of the validation labels of a class-folder data set, and count how many of them top suspects.csv.

.venv/bin/python benchmarks/label_noise.py DATA_ROOT MODEL_FILE
"""

import csv
import random
import shutil
import sys
import tempfile
from pathlib import Path

import cv_pipeline
from cv_pipeline.console import muted


def share_found(root, weights, seed):
    rng, files = random.Random(seed), sorted(root.glob("val/*/*"))
    classes, changed = sorted({file.parent.name for file in files}), set(rng.sample(files, len(files) // 20))
    with tempfile.TemporaryDirectory() as name, muted():
        work = Path(name)
        for file in files:
            label = (
                rng.choice([one for one in classes if one != file.parent.name]) if file in changed else file.parent.name
            )
            (work / "data/val" / label).mkdir(parents=True, exist_ok=True)
            shutil.copyfile(
                file, work / "data/val" / label / f"{'changed-' * (file in changed)}{file.parent.name}-{file.name}"
            )
        run = cv_pipeline.evaluate(work / "data", weights=weights, split="val", cache_dir=work, run_dir=work / "run")
        with (run.folder / "suspects.csv").open(encoding="utf-8") as table:
            top = list(csv.DictReader(table))[: len(changed)]
    return sum("/changed-" in row["image"] for row in top) / len(changed)


if __name__ == "__main__":
    print([share_found(Path(sys.argv[1]), sys.argv[2], seed) for seed in range(3)])
