"""How many labels `select` needs for the test score that a random choice reaches.

python -m benchmarks.active_learning DATA_ROOT --batch 50 --rounds 8 [OPTION=VALUE ...]

With options, each round runs `train` with them and then `predict select=`, from a random first batch. Without, the
loop of a classification set is simulated: the model of each round is a logistic regression on the features that
`select` itself uses, and the choice is `select`'s, but for its search for relatives.
"""

import argparse
import csv
import itertools
import shutil
import tempfile
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression

import cv_pipeline
from cv_pipeline.build.choosing.probes import pretrained_features
from cv_pipeline.build.dataset import data_options
from cv_pipeline.build.selection import DOUBTFUL_FOR_EACH, ENCODER, INPUT
from cv_pipeline.catalogue import TASKS
from cv_pipeline.config.request import Request
from cv_pipeline.console import muted, table
from cv_pipeline.data.dataset.reading import read_dataset
from cv_pipeline.data.loading.pack import open_pack
from cv_pipeline.inference.doubts import doubt_of
from cv_pipeline.ops.diversity import representatives
from cv_pipeline.process import quiet_libraries, set_up_process
from cv_pipeline.targets import Label

SEEDS = 3


def simulated_curve(data: dict, batch: int, rounds: int, seed: int, *, at_random: bool) -> list[float]:
    (features, labels), order = data["train"], np.random.default_rng(seed).permutation(len(data["train"][1]))
    known, scores = (
        order[:batch] if at_random else order[representatives(features[order[:2000]], batch, None, seed)[0]],
        [],
    )
    for _ in range(rounds):
        model = LogisticRegression(C=0.1, max_iter=300).fit(features[known], labels[known])
        scores.append(model.score(*data["test"]))
        left = order[~np.isin(order, known)]
        if not at_random:
            none, names = np.full(len(model.classes_), -np.inf), list(map(str, model.classes_))
            doubts = np.array(
                [doubt_of(Label(0, one), none, names).amount for one in model.predict_proba(features[left])]
            )
            most = np.argsort(-doubts)[: DOUBTFUL_FOR_EACH * batch]
            left = left[most][representatives(features[left[most]], batch, doubts[most], seed)[0]]
        known = np.concatenate([known, left[:batch]])
    return scores


def simulated(root: Path, batch: int, rounds: int) -> list[list[list[float]]]:
    """For each seed, the scores at random and by `select`."""
    options = data_options(Request([f"data.root={root}"]).config, "classification")
    dataset, data = read_dataset(options, "classification"), {}
    for split in ("train", "test"):
        pack = open_pack(dataset.root, dataset.splits[split], INPUT, options.cache_dir, exact=False)
        labels = np.array([one.target.index for one in pack.samples])
        data[split] = pretrained_features(pack, ENCODER, 14, None, options.cache_dir), labels
    return [
        [simulated_curve(data, batch, rounds, seed, at_random=one) for one in (True, False)] for seed in range(SEEDS)
    ]


def trained(root: Path, batch: int, rounds: int, options: list[str], seed: int) -> list[list[float]]:
    """The scores at random and by `select`."""
    config = Request([f"data.root={root}", *options]).config
    dataset = read_dataset(data_options(config, config.task), config.task)
    names = np.random.default_rng(seed).permutation([one.name for one in dataset.splits["train"]]).tolist()
    with tempfile.TemporaryDirectory() as name, muted(), quiet_libraries():
        folders = (Path(name, str(number)) for number in itertools.count())

        def train(known: list[str]) -> cv_pipeline.Run:
            (unknown := Path(name, "unknown.txt")).write_text("\n".join({*names} - {*known}), encoding="utf-8")
            return cv_pipeline.train(root, *options, data={"exclude": unknown}, seed=seed, run_dir=next(folders))

        def selected(run: cv_pipeline.Run, known: list[str]) -> list[str]:
            pool = next(folders)
            for one in {*names} - {*known}:
                (pool / one).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(dataset.root / one, pool / one)
            chosen = cv_pipeline.predict(run.weights, source=pool, select=batch, seed=seed, run_dir=next(folders))
            with (chosen.folder / "to_label.csv").open(encoding="utf-8-sig") as rows:
                return [row["image"] for row in csv.DictReader(rows)]

        runs = [train(known := names[:batch])]
        at_random = runs + [train(names[: count * batch]) for count in range(2, rounds + 1)]
        for _ in range(rounds - 1):
            runs.append(train(known := known + selected(runs[-1], known)))
    headline = TASKS[dataset.task].scorer.headline
    scores = [[round(run.metrics["test"][headline], 4) for run in one] for one in (at_random, runs)]
    print("Seed {}: {} at random, {} by select".format(seed, *scores), flush=True)
    return scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path)
    parser.add_argument("options", nargs="*")
    parser.add_argument("--batch", type=int, default=50)
    parser.add_argument("--rounds", type=int, default=8)
    asked = parser.parse_intermixed_args()
    loop = asked.root.absolute(), asked.batch, asked.rounds
    set_up_process()
    curves = [trained(*loop, asked.options, seed) for seed in range(SEEDS)] if asked.options else simulated(*loop)
    random, chosen = np.mean(curves, 0)
    counts = asked.batch * np.arange(1, asked.rounds + 1)
    needed = np.interp(random, np.maximum.accumulate(chosen), counts, right=np.nan)
    rows = zip(counts, random, chosen, 1 - needed / counts, strict=True)
    cells = ([f"{count}", f"{ours:.3f}", f"{theirs:.3f}", f"{saved:.0%}"] for count, ours, theirs, saved in rows)
    print(table([["labels", "at random", "by select", "fewer labels for the random score"], *cells]))


if __name__ == "__main__":
    main()
