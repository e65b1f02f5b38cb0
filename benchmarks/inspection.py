"""task=anomaly with bad images among the good ones, beside the same run without them.

python -m benchmarks.inspection SET [OPTION ...]
"""

import argparse
import csv
import random
import shutil
import tempfile
from pathlib import Path

import cv_pipeline
from cv_pipeline.console import muted


def rows_of(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", type=Path)
    parser.add_argument("options", nargs="*")
    parser.add_argument("--share", type=float, default=0.02, help="of the training images, taken from validation")
    asked = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, muted():
        work, places = Path(name), {"task": "anomaly", "cache_dir": name}
        clean = cv_pipeline.train(asked.set, *asked.options, run_dir=work / "clean", **places)
        bad = {row["image"] for row in rows_of(clean.folder / "verdicts.csv") if row["defects"]}
        splits = {row["image"]: row["split"] for row in rows_of(clean.folder / "splits.csv")}
        count = round(asked.share * list(splits.values()).count("train"))
        planted = random.Random(0).sample(sorted(one for one in bad if splits[one] == "val"), count)
        for number, (image, split) in enumerate(splits.items()):
            folder = "train/good" if image in planted else f"{split}/{'bad' if image in bad else 'good'}"
            (work / "data" / folder).mkdir(parents=True, exist_ok=True)
            shutil.copy(
                asked.set / image,
                work / "data" / folder / f"{'planted' * (image in planted)}{number}{Path(image).suffix}",
            )
        options = [one for one in asked.options if not one.startswith(("data.splits", "data.groups"))]
        mixed = cv_pipeline.train(work / "data", *options, run_dir=work / "mixed", **places)
        listed = [
            "planted" in row["image"] for row in rows_of(mixed.folder / "suspects.csv") if row["split"] == "train"
        ]
    before, after = (one.metrics["test"]["auroc"] for one in (clean, mixed))
    print(f"Test auroc: {before:.3f} clean, and {after:.3f} with {count} bad images among the good.")
    print(f"Of those, {sum(listed)} are among {len(listed)} training suspects, {sum(listed[:count])} at the top.")


if __name__ == "__main__":
    main()
