"""Spoil 5% of a data set's training labels, train, and count how many of them top suspects.csv.

python -m benchmarks.label_noise DATA_ROOT [--seeds 3] [OPTION=VALUE ...]

A class is swapped for another. Of the boxes, half are removed and half renamed.
"""

import argparse
import csv
import statistics
import tempfile
from pathlib import Path

import numpy as np

import cv_pipeline
from cv_pipeline.build.dataset import data_options
from cv_pipeline.config.request import Request
from cv_pipeline.console import muted
from cv_pipeline.data.dataset.reading import read_dataset
from cv_pipeline.files import write_csv
from cv_pipeline.ops.boxes import iou
from cv_pipeline.process import quiet_libraries, set_up_process
from cv_pipeline.records import Dataset

SHARE, CORNERS = 0.05, ["x0", "y0", "x1", "y1"]


def spoilt(dataset: Dataset, seed: int) -> list[list]:
    """Rows for `data.corrections`, which spares a copy of the data set."""
    rng, labels = np.random.default_rng(seed), []
    for one in dataset.splits["train"]:
        if one.target.spatial:
            labels += [
                (one.name, label, box) for label, box in zip(one.target.labels, one.target.xyxy.tolist(), strict=True)
            ]
        else:
            labels.append((one.name, one.target.index, [""] * 4))
    rows = []
    for number, index in enumerate(rng.permutation(len(labels))[: round(SHARE * len(labels))]):
        name, label, box = labels[index]
        other = dataset.classes[(label + rng.integers(1, len(dataset.classes))) % len(dataset.classes)]
        rows.append([name, dataset.classes[label], "remove" if dataset.kind.spatial and number % 2 else other, *box])
    return rows


def is_about(suspect: dict[str, str], row: list) -> bool:
    if suspect["image"] != row[0] or row[3] == "":
        return suspect["image"] == row[0]
    return iou(np.array([float(suspect[key]) for key in CORNERS]), np.array(row[3:])) >= 0.5


def shares_found(root: Path, options: list[str], seed: int) -> list[float]:
    """Among as many top suspects of all splits, and of the training split alone."""
    config = Request([f"data.root={root}", *options]).config
    rows = spoilt(read_dataset(data_options(config, config.task), config.task), seed)
    with tempfile.TemporaryDirectory() as folder, muted(), quiet_libraries():
        write_csv(path := Path(folder, "spoilt.csv"), [["image", "label", "correction", *CORNERS], *rows])
        run = cv_pipeline.train(root, *options, data={"corrections": path}, seed=seed, run_dir=Path(folder, "run"))
        with (run.folder / "suspects.csv").open(encoding="utf-8") as table:
            suspects = [one for one in csv.DictReader(table) if not one["correction"]]
    tops = (ranked[: len(rows)] for ranked in (suspects, [one for one in suspects if one["split"] == "train"]))
    return [statistics.mean(any(is_about(one, row) for one in top) for row in rows) for top in tops]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path)
    parser.add_argument("options", nargs="*")
    parser.add_argument("--seeds", type=int, default=3)
    asked, found = parser.parse_intermixed_args(), []
    set_up_process()
    for seed in range(asked.seeds):
        found.append(shares_found(asked.root.absolute(), asked.options, seed))
        print("Seed {}: {:.0%} among all splits' suspects, {:.0%} among train's".format(seed, *found[-1]), flush=True)
    print("Mean: {:.0%} and {:.0%}".format(*np.mean(found, 0)))


if __name__ == "__main__":
    main()
