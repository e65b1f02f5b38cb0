"""The data of an int8 export: training images to calibrate on, and the validation split to prove it."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from cv_pipeline.build.held_out import read_for_models, refuse_other_classes
from cv_pipeline.catalogue import TASKS
from cv_pipeline.config.sections import Config
from cv_pipeline.console import number, say
from cv_pipeline.data.dataset import checks
from cv_pipeline.data.loading.pack import open_pack
from cv_pipeline.data.loading.prepared import with_findings
from cv_pipeline.errors import InputError, RunError
from cv_pipeline.images import Pixels
from cv_pipeline.inference.card import ModelCard
from cv_pipeline.inference.predictor import Predictor
from cv_pipeline.records import Dataset
from cv_pipeline.targets import Values

if TYPE_CHECKING:
    from cv_pipeline.scoring.evaluation import Evaluation

MOST_LOSS = 0.02
_CALIBRATION_PIXELS, _CALIBRATION_IMAGES = 2**23, (16, 512)


@dataclass(frozen=True)
class Int8Data:
    config: Config
    card: ModelCard
    dataset: Dataset
    cache_dir: Path

    @classmethod
    def read(cls, config: Config, card: ModelCard) -> "Int8Data":
        dataset, options = read_for_models(config, {config.file("weights"): card}, "val")
        if config.data.is_built_in and set(card.classes) != set(dataset.classes):
            raise InputError("export.int8=true needs the model's data set, as data.root=DIR.")
        refuse_other_classes(dataset, [card], 1)
        checks.refuse_heavy_loss(dataset, options.max_lost_share)
        if "train" not in dataset.splits:
            raise InputError(f"{dataset.root} has no training images to calibrate on.")
        return cls(config, card, dataset, options.cache_dir)

    @cached_property
    def inputs(self) -> list[Pixels]:
        resize, samples, (least, most) = self.card.resize, self.dataset.splits["train"], _CALIBRATION_IMAGES
        count = min(max(least, _CALIBRATION_PIXELS // (resize.height * resize.width)), most)
        pack = open_pack(self.dataset.root, samples[:: -(-len(samples) // count)], resize, self.cache_dir)
        if not resize.tiled:
            return list(pack.images())
        pictures = [pack.picture(pack.images(), row) for row in range(len(pack))]
        starts = [resize.tile_starts(size) for size in pack.extents.tolist()]
        tiles = [(one, x, y) for one, (xs, ys) in zip(pictures, starts, strict=True) for x in xs for y in ys]
        return [resize.tile(*one) for one in tiles[:: -(-len(tiles) // count)]]

    def scored(self, predictor: Predictor) -> "Evaluation":
        from cv_pipeline.build.candidates import candidate_for

        candidate = candidate_for(predictor, self.config, self.dataset, self.cache_dir)
        pack, classes = (
            candidate.pack(self.dataset, "val"),
            [*dict.fromkeys([*self.dataset.classes, *self.card.classes])],
        )
        return candidate.evaluation(self.config, with_findings(self.dataset, [pack]), "val", pack, classes)

    def scored_again(self, earlier: "Evaluation", predictor: Predictor) -> "Evaluation":
        """After `with_same_rejects`. The network runs only if that has changed its labels."""
        threshold, verdicts = predictor.card.decoding.fail_threshold, earlier.verdicts
        if verdicts is None or threshold is None:
            return earlier
        if _verdict_is_label(predictor.card):
            return self.scored(predictor)
        return replace(earlier, verdicts=replace(verdicts, fails=verdicts.scores >= threshold, threshold=threshold))


def _verdict_is_label(card: ModelCard) -> bool:
    return TASKS[card.task].scorer.labels_images and card.decoding.positive is not None


def with_same_rejects(card: ModelCard, before: "Evaluation", after: "Evaluation") -> ModelCard:
    """Rounding may shift all scores and keep their order, which no headline shows."""
    old, new, decoding = before.verdicts, after.verdicts, card.decoding
    if old is None or new is None:
        return card
    passing = int((~old.fails).sum())
    ours, theirs = (np.concatenate([[0], np.sort(one.scores), [1]])[passing : passing + 2] for one in (old, new))
    threshold = float(np.interp(old.threshold, ours, theirs))
    if _verdict_is_label(card):
        decoding = decoding.at_threshold(1 - threshold if decoding.positive == decoding.good else threshold)
    return replace(card, decoding=replace(decoding, fail_threshold=threshold, fail_rule=card.decoding.fail_rule))


def refuse_heavy_loss(before: "Evaluation", after: "Evaluation", speed_up: float) -> None:
    """It says what was lost and gained. A regressor is held to R², since its errors are in the user's units."""
    name = "r2" if before.dataset.kind is Values else before.scores.headline
    old, new = (float(one.scores.summary[name]) for one in (before, after))
    if np.isnan(old) and before.verdicts and after.verdicts:
        same = before.verdicts.is_wrong == after.verdicts.is_wrong
        name, old, new = "the share of float32's verdicts", 1.0, float(same.mean())
    figures = (
        f"On {before.evidence} of the validation split, {name} is {number(old)} in float32 and {number(new)} in int8 "
        f"({new - old:+.3f}), which runs at {speed_up:.2f} times the speed on this CPU."
    )
    if not round(old - new, 9) <= MOST_LOSS:
        raise RunError(f"{figures} The loss is over {MOST_LOSS}, so the file was not kept. Leave out export.int8.")
    say(figures + " So it is only smaller, and no faster." * (speed_up < 1))
