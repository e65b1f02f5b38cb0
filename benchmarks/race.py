"""`make bench`: how much sooner than its peers cv-pipeline reaches their test scores. See docs/benchmarks.md."""

import argparse
import json
import statistics
import tempfile
from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import Figure

from benchmarks.timing import cv_pipeline_command, timed
from cv_pipeline.console import table

PEERS = Path(__file__).parent / "peers"
SLOWER = (1 / 3, 2 / 3, 1, 1.2, 1.5, 2, 3, 5)
"""The budgets tried, as multiples of the one that would just meet the target."""
LEAST_BUDGET = 8


class Race(NamedTuple):
    name: str
    score: str
    peer: str
    """A script in `peers/`, with its arguments."""
    target: float
    options: str = ""


RACES = (
    Race("eurosat", "accuracy", "stock.py classification --epochs 5", 10),
    Race("bccd", "map", "yolo.py detection --epochs 40", 4),
    Race("camvid", "miou", "stock.py segmentation --epochs 12 --encoder mobilenetv3_large_100", 15),
    Race("eurosat", "accuracy", "yolo.py classification --epochs 15", 4, "model.pretrained=false"),
    Race("bccd", "map", "yolo.py detection --epochs 40", 2, "model.pretrained=false"),
    Race("camvid", "miou", "yolo.py segmentation --epochs 30", 3, "model.pretrained=false"),
)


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

    def _peer(self, race: Race, seed: int) -> tuple[float, float, float]:
        """A peer's clock stops before it scores the test split."""
        script, *arguments = race.peer.split()
        took = timed([self.peer_python, str(PEERS / script), *arguments, f"--seed={seed}", f"--data={self.data}"])
        said = json.loads(took.output.strip().splitlines()[-1])
        return said["seconds"], said["score"], took.gigabytes

    def _ours(self, race: Race, options: str, seed: int) -> tuple[float, float, float]:
        with tempfile.TemporaryDirectory() as folder:
            places = f"data.root={self.data / race.name}", f"run_dir={folder}/run", f"cache_dir={folder}/cache"
            took = timed(cv_pipeline_command("train", *places, *options.split(), f"seed={seed}"))
            score = json.loads(Path(folder, "run/metrics.json").read_bytes())["test"][race.score]
        return round(took.seconds, 1), round(score, 4), took.gigabytes

    def median(self, race: Race, seeds: int, budget: float | None = None) -> Result:
        """Ours with a `budget`, and else the peer."""
        what = f"budget={budget:g} {race.options}".strip() if budget else race.peer
        for seed in range(seeds):
            key = {"set": race.name, "run": what, "seed": seed}
            if not any(key.items() <= run.items() for run in self.runs):
                seconds, score, gigabytes = self._ours(race, what, seed) if budget else self._peer(race, seed)
                self.runs.append({**key, "seconds": seconds, "score": score, "gigabytes": round(gigabytes, 2)})
                print(line := json.dumps(self.runs[-1]), flush=True)
                with self.log.open("a") as file:
                    file.write(line + "\n")
        runs = [run for run in self.runs if (run["set"], run["run"]) == (race.name, what)]
        return Result(*(statistics.median(run[name] for run in runs) for name in Result._fields[:3]), len(runs))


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
    }

    def who(run: str) -> int:
        return ("false" in run) if run.startswith("budget") else 2 + run.startswith("yolo")

    for axes, race in zip(figure.subplots(1, len(races), squeeze=False)[0], races.values(), strict=True):
        for number, (label, marker) in enumerate(looks.items()):
            own = [run for run in runs if run["set"] == race.name and who(run["run"]) == number]
            axes.plot([run["seconds"] for run in own], [run["score"] for run in own], marker, label=label, alpha=0.8)
        axes.set(title=race.name, xscale="log", xlabel="seconds", ylabel=f"test {race.score}")
        axes.set_xlim(5, 1.3 * max(run["seconds"] for run in runs))
        axes.xaxis.set_major_formatter("{x:g}")
        axes.grid(alpha=0.3, which="both")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=len(looks), frameon=False)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with any of eurosat, bccd and camvid")
    parser.add_argument("--out", type=Path, default=Path("runs/race"), help="for race.jsonl and race.png")
    parser.add_argument("--seeds", type=int, default=3, help="for our pretrained runs to the peer's score")
    parser.add_argument("--long-seeds", type=int, default=3, help="for the peers, and our other runs")
    parser.add_argument("--peer-python", default=".venv-peers/bin/python")
    asked = parser.parse_args()
    if not (races := [race for race in RACES if (asked.data / race.name).is_dir()]):
        parser.error(f"{asked.data} holds none of eurosat, bccd and camvid. docs/benchmarks.md says how to get them.")
    asked.out.mkdir(parents=True, exist_ok=True)
    runner = Runner(asked.data.absolute(), asked.out / "race.jsonl", asked.peer_python)

    rows = [["", "seconds", "test score", "GB", "seeds", "sooner"]]
    for race in races:
        peer = runner.median(race, asked.long_seeds)
        rows.append([f"{race.name}: {race.peer}", *peer.cells(), ""])
        seeds = asked.long_seeds if race.options else asked.seeds
        for budget in (two_digits(factor * peer.seconds / race.target) for factor in SLOWER):
            if budget < LEAST_BUDGET <= peer.seconds / race.target:
                continue
            ours = runner.median(race, seeds, budget)
            if ours.score >= peer.score or 2 * budget > peer.seconds:
                break
        ratio = f"{peer.seconds / ours.seconds:.1f}× of {race.target}×" if ours.score >= peer.score else "not reached"
        rows.append([f"  cv-pipeline budget={budget:g} {race.options}", *ours.cells(), ratio])
        if not race.options:
            ours = runner.median(race, asked.long_seeds, int(peer.seconds))
            rows.append([f"  cv-pipeline budget={int(peer.seconds)}", *ours.cells(), ""])
    print(table(rows))
    plot(runner.runs, asked.out / "race.png")


if __name__ == "__main__":
    main()
