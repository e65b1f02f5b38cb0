"""Kill training at random moments, resume it, and compare the model with an uninterrupted run's.

.venv/bin/python benchmarks/soak.py [--kills 20] [--seed 0]
"""

import argparse
import itertools
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from cv_pipeline.catalogue import TASKS
from cv_pipeline.data.sources.synthetic import write_scenes

RECIPE = (
    "model.pretrained=false",
    "model.width=16",
    "data.batch_size=8",
    "trainer.max_epochs=12",
    "trainer.accelerator=cpu",
)


def start(*options):
    return subprocess.Popen([sys.executable, "-m", "cv_pipeline", "train", *options], stdout=subprocess.DEVNULL)


def stamp(path):
    return path.stat().st_mtime_ns if path.exists() and path.stat().st_size else None


def wait_for(path, process, old_stamp=None):
    while stamp(path) == old_stamp and process.poll() is None:
        time.sleep(0.005)
    return time.monotonic()


def results(folder):
    return [(folder / name).read_bytes() for name in ("model.safetensors", "metrics.json")]


def soak(work, task, devices, kills, rng):
    """Kills one run `kills` times over, and tells whether it ended as its uninterrupted twin did."""
    options = [f"data.root={work / task}", f"cache_dir={work}", f"trainer.devices={devices}", f"task={task}", *RECIPE]
    whole, killed = work / f"{task}-{devices}-whole", work / f"{task}-{devices}-killed"
    began, process = time.monotonic(), start(*options, f"run_dir={whole}")
    training_began = wait_for(whole / "config.yaml", process)
    start_up, running = training_began - began, wait_for(whole / "report.html", process) - training_began
    process.wait()

    moments = []
    while len(moments) < kills:
        # A run writes its config again each time that it is about to train.
        config_stamp = stamp(killed / "config.yaml")
        process = start(f"resume={killed}") if moments else start(*options, f"run_dir={killed}")
        # Most of a small run is start-up, so most kills are aimed after it, where files are being written.
        if early := rng.random() < 0.15:
            wait_for(killed / ".cv-pipeline", process)
        else:
            wait_for(killed / "config.yaml", process, config_stamp)
        delay = rng.uniform(0, start_up if early else 1.2 * running / kills)
        try:
            if process.wait(delay):
                return False, moments
            running /= 2
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
            log = killed / "logs/metrics.csv"
            step = log.read_text().split()[-1].partition(",")[0] if log.exists() else 0
            moments.append("start-up" if early else f"step {step}+")
    return start(f"resume={killed}").wait() == 0 and results(killed) == results(whole), moments


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    rng, setups, failures = random.Random(arguments.seed), list(itertools.product((1, 2), TASKS)), 0
    with tempfile.TemporaryDirectory() as name:
        for task in TASKS:
            write_scenes(Path(name, task), task, (160, 24, 24))
        for number, (devices, task) in enumerate(setups):
            if kills := len(range(number, arguments.kills, len(setups))):
                same, moments = soak(Path(name), task, devices, kills, rng)
                print(
                    f"{task}, {devices} rank(s): "
                    f"{'identical' if same else 'DIFFERENT'} after kills at {', '.join(moments)}",
                    flush=True,
                )
                failures += not same
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
