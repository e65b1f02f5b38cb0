"""`make check-devices`: confirm that several devices learn and score as one does, on small generated data."""

import csv
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import torch

from cv_pipeline.api import Run, train
from cv_pipeline.console import muted, say, table
from cv_pipeline.data.sources.synthetic import write_scenes
from cv_pipeline.errors import InputError, RunError
from cv_pipeline.process import quiet_libraries

_IMAGES = (640, 151, 16)
_SCORING_TOLERANCE = 0.005
"""GPUs validate with TF32 convolutions, and the final score is in full float32."""
_LEARNING_TOLERANCE = 0.1
"""BatchNorm sees smaller batches on several devices, so the two runs are alike but not equal."""


def _best_logged(run: Run) -> float:
    with (run.folder / "logs/metrics.csv").open(encoding="utf-8") as file:
        return max(float(row["val/map"]) for row in csv.DictReader(file) if row["val/map"])


def main(overrides: Sequence[str]) -> int:
    """`overrides` choose the devices. The default is every GPU, or two CPU processes."""
    gpus = torch.cuda.device_count()
    several = overrides or (
        [f"trainer.devices={gpus}"] if gpus > 1 else ["trainer.devices=[0,0]"] if gpus else ["trainer=ddp_cpu"]
    )
    shared = [
        "model.pretrained=false",
        "model.width=32",
        "data.batch_size=32",
        "trainer.max_epochs=8",
        "trainer.precision=32-true",
        "logger=csv",
    ]
    say(f"Training a small detector with {' '.join(several)}, and then on one device.")
    with tempfile.TemporaryDirectory() as name, muted():
        folder = Path(name)
        write_scenes(folder / "data", "detection", _IMAGES)
        many, one = (
            train(
                folder / "data",
                *shared,
                "trainer.enable_progress_bar=false",
                *options,
                cache_dir=folder,
                run_dir=folder / label,
            )
            for label, options in (("many", several), ("one", [*several, "trainer.devices=1"]))
        )
        logged = _best_logged(many)
    checks = [
        ("the same weights, scored by", logged, many.metrics["val"]["map"], _SCORING_TOLERANCE),
        ("the same recipe, trained by", many.metrics["val"]["map"], one.metrics["val"]["map"], _LEARNING_TOLERANCE),
    ]
    rows = [
        [what, f"{ours:.4f}", f"{theirs:.4f}", "ok" if abs(ours - theirs) <= limit else "DIFFERENT"]
        for what, ours, theirs, limit in checks
    ]
    say(table([["validation mAP", "several", "one", ""], *rows]))
    return int(any(row[-1] != "ok" for row in rows))


if __name__ == "__main__":
    try:
        with quiet_libraries():
            sys.exit(main(sys.argv[1:]))
    except (InputError, RunError) as error:
        sys.exit(f"Error: {error}")
