"""`make bench`: the default model's scores, and how much sooner it reaches its peers'. See docs/benchmarks.md."""

import argparse
import json
import statistics
import tempfile
from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import Figure

from benchmarks.timing import cv_pipeline_command, timed
from cv_pipeline.catalogue import TASKS
from cv_pipeline.console import table

PEERS = Path(__file__).parent / "peers"
SLOWER = (1 / 3, 2 / 3, 1, 1.2, 1.5, 2, 3, 5)
"""The budgets tried, as multiples of the one that would just meet the target."""
LEAST_BUDGET = 8
DEFAULT = "default"
PEER_MARKERS = {"stock": 2, "yolo": 3, "yolo_objects": 3, "fastai_fine_tune": 4, "patchcore": 5}


class Race(NamedTuple):
    name: str
    peer: str
    """A script in `peers/`, with its arguments."""
    target: float
    options: str = ""


SETS = {
    **dict.fromkeys(("eurosat", "flowers", "grocery"), "classification"),
    **dict.fromkeys(("raccoon", "bccd", "aquarium", "aerial"), "detection"),
    **dict.fromkeys(("camvid", "pets", "fields"), "segmentation"),
    "aerial masks": "instance_segmentation",
    "aerial rotated": "rotated_detection",
    "mouse": "keypoints",
    "magnets": "anomaly",
}
"""Each one's task. A name's first word is its folder."""
RACES = (
    Race("flowers", "fastai_fine_tune.py flowers", 20),
    Race("grocery", "fastai_fine_tune.py grocery", 10),
    Race("eurosat", "stock.py classification --epochs 5", 10),
    Race("bccd", "yolo.py detection --epochs 40", 20),
    Race("camvid", "stock.py segmentation --epochs 12 --encoder mobilenetv3_large_100", 30),
    Race("eurosat", "yolo.py classification --epochs 15", 4, "model.pretrained=false"),
    Race("bccd", "yolo.py detection --epochs 40", 2, "model.pretrained=false"),
    Race("camvid", "yolo.py segmentation --epochs 30", 3, "model.pretrained=false"),
    Race("aerial masks", "yolo_objects.py instance_segmentation --epochs 10", 4),
    Race("aerial rotated", "yolo_objects.py rotated_detection --epochs 10", 4),
    Race("mouse", "yolo_objects.py keypoints --epochs 80", 4),
    Race("magnets", "patchcore.py magnets --coreset 0.002", 4),
)


def headline(name: str) -> str:
    return TASKS[SETS[name]].scorer.headline


class Result(NamedTuple):
    seconds: float
    score: float
    gigabytes: float
    seeds: int

    def cells(self) -> list[str]:
        return [f"{self.seconds:.1f}", f"{self.score:.3f}", f"{self.gigabytes:.1f}", str(self.seeds)]


class Runner:
    """Each finished run is a line of the log, and is not run again."""

    def __init__(self, data: Path, log: Path, peer_python: str) -> None:
        self.data, self.log, self.peer_python = data, log, peer_python
        self.runs = [json.loads(line) for line in log.read_text().splitlines()] if log.exists() else []

    def _peer(self, name: str, peer: str, seed: int) -> tuple[float, float, float]:
        """A peer's clock stops before it scores the test split."""
        script, *arguments = peer.split()
        with tempfile.TemporaryDirectory() as folder:
            predictions = Path(folder, "predictions.jsonl")
            if script.startswith(("fastai", "yolo_objects", "patchcore")):
                timed(cv_pipeline_command("inspect", *self._places(name, folder), f"run_dir={folder}/splits"))
                arguments.append(f"--splits={folder}/splits/splits.csv")
            arguments += [f"--predictions={predictions}"] * script.startswith(("yolo_objects", "patchcore"))
            took = timed([self.peer_python, str(PEERS / script), *arguments, f"--seed={seed}", f"--data={self.data}"])
            said = json.loads(took.output.strip().splitlines()[-1])
            if predictions.exists():
                said["score"] = self._scored("evaluate", name, folder, f"predictions={predictions}")[1]
        return said["seconds"], said["score"], took.gigabytes

    def _places(self, name: str, folder: str) -> list[str]:
        root = self.data / name.split()[0]
        parts = [f"data.splits={table}" for table in self.data.glob(f"{root.name}-parts.csv")]
        return [f"data.root={root}", f"task={SETS[name]}", f"cache_dir={folder}/cache", *parts]

    def _scored(self, verb: str, name: str, folder: str, *options: str) -> tuple[float, float, float]:
        took = timed(cv_pipeline_command(verb, *self._places(name, folder), *options, f"run_dir={folder}/run"))
        score = json.loads(Path(folder, "run/metrics.json").read_bytes())["test"][headline(name)]
        return round(took.seconds, 1), round(score, 4), took.gigabytes

    def _ours(self, name: str, what: str, seed: int) -> tuple[float, float, float]:
        with tempfile.TemporaryDirectory() as folder:
            return self._scored("train", name, folder, *([] if what == DEFAULT else what.split()), f"seed={seed}")

    def median(self, name: str, what: str, seeds: int) -> Result:
        """`what` is a peer's command, our options, or DEFAULT."""
        for seed in range(seeds):
            key = {"set": name, "run": what, "seed": seed}
            if not any(key.items() <= run.items() for run in self.runs):
                seconds, score, gigabytes = (self._peer if ".py" in what else self._ours)(name, what, seed)
                self.runs.append({**key, "seconds": seconds, "score": score, "gigabytes": round(gigabytes, 2)})
                print(line := json.dumps(self.runs[-1]), flush=True)
                with self.log.open("a") as file:
                    file.write(line + "\n")
        runs = [run for run in self.runs if (run["set"], run["run"]) == (name, what)]
        return Result(*(statistics.median(run[column] for run in runs) for column in Result._fields[:3]), len(runs))


def two_digits(seconds: float) -> float:
    """Rounded down, so that the target's own budget does not overshoot it."""
    return max(1, int(seconds) if seconds >= 10 else int(10 * seconds) / 10)


def plot(runs: list[dict], path: Path) -> None:
    races = {race.name: race for race in RACES if any(run["set"] == race.name for run in runs)}
    figure = Figure(figsize=(4 * len(races), 3.3), layout="constrained")
    looks = {
        "cv-pipeline": "o",
        "cv-pipeline from scratch": "s",
        "Lightning stack": "^",
        "Ultralytics from scratch": "v",
        "fastai": "D",
        "anomalib": "P",
    }

    def who(run: str) -> int:
        return PEER_MARKERS.get(run.partition(".py")[0], "false" in run)

    for axes, race in zip(figure.subplots(1, len(races), squeeze=False)[0], races.values(), strict=True):
        for number, (label, marker) in enumerate(looks.items()):
            own = [run for run in runs if run["set"] == race.name and who(run["run"]) == number]
            axes.plot([run["seconds"] for run in own], [run["score"] for run in own], marker, label=label, alpha=0.8)
        axes.set(title=race.name, xscale="log", xlabel="seconds", ylabel=f"test {headline(race.name)}")
        axes.set_xlim(5, 1.3 * max(run["seconds"] for run in runs))
        axes.xaxis.set_major_formatter("{x:g}")
        axes.grid(alpha=0.3, which="both")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=len(looks), frameon=False)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with any of the sets of docs/benchmarks.md")
    parser.add_argument("--out", type=Path, default=Path("runs/race"), help="for race.jsonl and race.png")
    parser.add_argument("--seeds", type=int, default=3, help="for our pretrained runs to the peer's score")
    parser.add_argument("--long-seeds", type=int, default=3, help="for the peers, and our other runs")
    parser.add_argument("--no-peers", action="store_true", help="only the default model")
    parser.add_argument("--no-default", action="store_true", help="only the races")
    parser.add_argument("--peer-python", default=".venv-peers/bin/python")
    asked = parser.parse_args()
    if not (names := [name for name in SETS if (asked.data / name.split()[0]).is_dir()]):
        parser.error(f"{asked.data} holds none of the sets. docs/benchmarks.md says how to get them.")
    asked.out.mkdir(parents=True, exist_ok=True)
    runner = Runner(asked.data.absolute(), asked.out / "race.jsonl", asked.peer_python)

    rows = [["", "seconds", "test score", "GB", "seeds", "sooner"]]
    rows += [
        [f"{name}: the default", *runner.median(name, DEFAULT, asked.long_seeds).cells(), ""]
        for name in names
        if not asked.no_default
    ]
    for race in (race for race in RACES if race.name in names and not asked.no_peers):
        peer = runner.median(race.name, race.peer, asked.long_seeds)
        rows.append([f"{race.name}: {race.peer}", *peer.cells(), ""])
        seeds = asked.long_seeds if race.options else asked.seeds
        for budget in (two_digits(factor * peer.seconds / race.target) for factor in SLOWER):
            if budget < LEAST_BUDGET <= peer.seconds / race.target:
                continue
            ours = runner.median(race.name, f"budget={budget:g} {race.options}".strip(), seeds)
            if ours.score >= peer.score or 2 * budget > peer.seconds:
                break
        ratio = f"{peer.seconds / ours.seconds:.1f}× of {race.target}×" if ours.score >= peer.score else "not reached"
        rows.append([f"  cv-pipeline budget={budget:g} {race.options}", *ours.cells(), ratio])
        if not race.options and not asked.no_default:
            ours = runner.median(race.name, f"budget={int(peer.seconds)}", asked.long_seeds)
            rows.append([f"  cv-pipeline budget={int(peer.seconds)}", *ours.cells(), ""])
    print(table(rows))
    if not asked.no_peers:
        plot(runner.runs, asked.out / "race.png")


if __name__ == "__main__":
    main()
