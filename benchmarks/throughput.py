"""`make bench-throughput`: training images a second, against the bare network's step and the Lightning stack.

It runs on the GPU if there is one, on generated 64×64 images. See docs/benchmarks.md.
"""

import argparse
import csv
import json
import statistics
import tempfile
import time
from pathlib import Path

import torch

import cv_pipeline
from benchmarks.scaling import write_images
from benchmarks.timing import cv_pipeline_command, timed
from cv_pipeline.console import muted, table
from cv_pipeline.process import set_up_process
from cv_pipeline.training.callbacks.cuda_graphs import GraphedStep

GPU = torch.cuda.is_available()
AS_THE_PEER = ("model.max_stride=32", "model.frozen=0", "optimizer=adamw")
EPOCHS = 3


def ours(root: Path, options: list[str]) -> float:
    """Of the epochs after the first, which pays for warming up."""
    with tempfile.TemporaryDirectory() as run:
        timed(
            cv_pipeline_command(
                "train", "model=light", f"data.root={root}", f"run_dir={run}", f"trainer.max_epochs={EPOCHS}", *options
            )
        )
        with Path(run, "logs/metrics.csv").open() as file:
            rates = [row["train/images_per_second"] for row in csv.DictReader(file)]
    return statistics.median(list(map(float, filter(None, rates)))[1:])


def bare(root: Path, options: list[str]) -> float:
    """Forward, backward and the optimiser on one ready batch."""
    with muted():
        module, data = cv_pipeline.assemble(root, "model=light", *options)
    device = torch.device("cuda" if GPU else "cpu")
    batch, optimizer = (
        data.first_batch().to(device),
        module.to(device).make_optimizer(module.network.parameter_groups()),
    )

    def plain_step(batch):
        loss = module.training_loss(batch)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss

    step = GraphedStep(module.training_loss, optimizer, device) if GPU else plain_step
    for steps in (10, 200 if GPU else 40):
        began = time.perf_counter()
        for _ in range(steps):
            with torch.autocast(device.type, torch.bfloat16, GPU):
                loss = step(batch)
        loss.item()
    return steps * len(batch.images) / (time.perf_counter() - began)


def stock(root: Path, images: int, batch_size: int, python: str) -> float:
    """From the difference between a long and a short run, which leaves out its start-up."""
    command = [python, str(Path(__file__).parent / "peers/stock.py"), "classification", f"--data={root.parent}"]
    command += ["--encoder=mobilenetv3_large_100", f"--batch-size={batch_size}"]
    short, long = (
        json.loads(timed([*command, f"--epochs={n}"]).output.splitlines()[-1])["seconds"] for n in (1, EPOCHS)
    )
    return (EPOCHS - 1) * images / (long - short)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=100_000 if GPU else 2_000)
    parser.add_argument("--batch-sizes", type=int, nargs="+", default=[64, 512] if GPU else [64])
    parser.add_argument("--peer-python", default=".venv-peers/bin/python")
    asked = parser.parse_args()
    set_up_process()
    rows = [["images a second", "cv-pipeline", "bare step", "Lightning stack"]]
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder, "eurosat")
        for split, numbers in (
            ("val", range(100)),
            ("test", range(100, 200)),
            ("train", range(200, 200 + asked.images)),
        ):
            write_images(root / split, numbers, classes=10)
        for size in asked.batch_sizes:
            for name, own in (("defaults", ()), ("the peer's network", AS_THE_PEER)):
                options = [f"cache_dir={folder}/cache", f"data.batch_size={size}", f"model.cuda_graphs={GPU}", *own]
                peer = f"{stock(root, asked.images, size, asked.peer_python):,.0f}" if own else ""
                rows.append(
                    [f"{name}, batch {size}", f"{ours(root, options):,.0f}", f"{bare(root, options):,.0f}", peer]
                )
    print(torch.cuda.get_device_name() if GPU else "CPU", table(rows), sep="\n")


if __name__ == "__main__":
    main()
