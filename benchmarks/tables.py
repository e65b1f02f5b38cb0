"""Turn a detection data set into a table of one class's count, or of the classes that each image shows.

python -m benchmarks.tables DETECTION_SET NEW_FOLDER [CLASS_TO_COUNT]
"""

import shutil
import sys
import tempfile
from pathlib import Path

from cv_pipeline.data.dataset.reading import read_dataset
from cv_pipeline.data.options import DataOptions
from cv_pipeline.files import write_csv


def main(source: Path, folder: Path, counted: str | None) -> None:
    with tempfile.TemporaryDirectory() as cache:
        shares = {"val_share": 0.15, "test_share": 0.15, "max_lost_share": 0.05}
        dataset = read_dataset(DataOptions(root=source, cache_dir=Path(cache), split_seed=0, **shares), "detection")
    rows: list[list[object]] = [["image", "split", counted or "labels"]]
    for sample in dataset.samples:
        counts = {dataset.classes[index]: count for index, count in sample.target.counts().items()}
        rows.append([sample.name, sample.split, counts.get(counted, 0) if counted else ";".join(counts)])
        (folder / sample.name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source / sample.name, folder / sample.name)
    write_csv(folder / "labels.csv", rows)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), next(iter(sys.argv[3:]), None))
