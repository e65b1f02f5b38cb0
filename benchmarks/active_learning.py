"""How many labels `select` needs for the accuracy that a random choice reaches, on a classification set.

python -m benchmarks.active_learning DATA_ROOT --batch 50 --rounds 8

The loop is simulated: the model of each round is a logistic regression on the features that `select` itself uses. The
choice is `select`'s, but for its search for relatives.
"""

import argparse
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression

from cv_pipeline.build.choosing.probes import pretrained_features
from cv_pipeline.build.dataset import data_options
from cv_pipeline.build.selection import DOUBTFUL_FOR_EACH, ENCODER, INPUT
from cv_pipeline.config.request import Request
from cv_pipeline.console import table
from cv_pipeline.data.dataset.reading import read_dataset
from cv_pipeline.data.loading.pack import open_pack
from cv_pipeline.inference.doubts import doubt_of
from cv_pipeline.ops.diversity import representatives
from cv_pipeline.targets import Label

SEEDS = 3


def curve(data: dict, batch: int, rounds: int, seed: int, *, at_random: bool) -> list[float]:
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path)
    parser.add_argument("--batch", type=int, default=50)
    parser.add_argument("--rounds", type=int, default=8)
    asked = parser.parse_args()
    options = data_options(Request([f"data.root={asked.root}"]).config, "classification")
    dataset, data = read_dataset(options, "classification"), {}
    for split in ("train", "test"):
        pack = open_pack(dataset.root, dataset.splits[split], INPUT, options.cache_dir, exact=False)
        labels = np.array([one.target.index for one in pack.samples])
        data[split] = pretrained_features(pack, ENCODER, 14, None, options.cache_dir), labels
    random, chosen = (
        np.mean([curve(data, asked.batch, asked.rounds, seed, at_random=one) for seed in range(SEEDS)], 0)
        for one in (True, False)
    )
    counts = asked.batch * np.arange(1, asked.rounds + 1)
    needed = np.interp(random, np.maximum.accumulate(chosen), counts, right=np.nan)
    rows = zip(counts, random, chosen, 1 - needed / counts, strict=True)
    cells = ([f"{count}", f"{ours:.3f}", f"{theirs:.3f}", f"{saved:.0%}"] for count, ours, theirs, saved in rows)
    print(table([["labels", "at random", "by select", "fewer labels for the random score"], *cells]))


if __name__ == "__main__":
    main()
