"""What follows the last step: tuning the best model on validation and scoring it, and how long that will take."""

import time
import timeit
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from cv_pipeline.console import say
from cv_pipeline.data.loading.pack import Pack
from cv_pipeline.data.loading.prepared import PreparedData
from cv_pipeline.inference.backends.torch_backend import TorchBackend
from cv_pipeline.inference.model_file import save_model
from cv_pipeline.inference.predictor import Predictor
from cv_pipeline.scoring.evaluation import Evaluation
from cv_pipeline.scoring.gathering import (
    gather,
    remembering,
    score_with_excluded,
    score_with_original_labels,
    tuned_ahead,
)
from cv_pipeline.scoring.scores import Scorer
from cv_pipeline.scoring.verdicts import Verdicts, with_fail_threshold
from cv_pipeline.targets import Mask, Threshold
from cv_pipeline.tasks.fitted import FittedModule
from cv_pipeline.training.label_audit import audit_cost
from cv_pipeline.training.saved_model import SavedModel

NewScorer = Callable[[], Scorer[Any]]

_CLOSING_SECONDS = 1.6
"""For saving the model, the report, the dashboards and leaving Python."""
_VALIDATION_COST = 1.5
"""Of the loss and the previews, as a factor on scoring the same images."""
_JOINING_COST = 1.3
"""Of joining tiles and scoring them, as a factor on the network's time."""


def _inputs(pack: Pack) -> int:
    return sum(pack.resize.count_inputs(one.header.size) for one in pack.samples)


def final_evaluation_seconds(
    module: FittedModule, data: PreparedData, new_scorer: NewScorer, *, with_audit: bool
) -> tuple[float, float]:
    """Time the real scoring path on a few inputs, and scale it to a validation, and to that and all that follows it."""
    predictor, pack = Predictor(module.card, TorchBackend(module.network, module.device)), data.packs["val"]
    scored = [one for split, one in data.packs.items() if split != "train"]
    scored += data.excluded.values()
    scored += [pack] if module.card.kind is Mask and module.card.decoding.positive is not None else []
    train = data.packs["train"]
    audited = audit_cost(module.card, module.network, len(train)) / len(train) if with_audit else 0
    work: Callable[[], object]
    total = sum(map(_inputs, scored)) + audited * _inputs(train)
    if pack.resize.tiled:
        count, total = predictor.batch_size, _JOINING_COST * total
        tiles = np.stack([pack.resize.tile(pack.picture(pack.images(), 0), 0, 0)] * count)
        work = partial(predictor.backend, tiles, module.card.decoding)
    else:
        count = max(1, min(predictor.batch_size, len(pack) // 8))

        def work() -> object:
            return gather(new_scorer(), pack.samples[:count], partial(predictor.on_pack, pack))

    # The first passes are slowed by setting up kernels and memory.
    each = min(timeit.repeat(work, number=1, repeat=3)) / count
    validation = _VALIDATION_COST * each * pack.inputs_per_epoch
    return validation, validation + each * total + _CLOSING_SECONDS


def tune_and_score(
    module: FittedModule,
    data: PreparedData,
    new_scorer: NewScorer,
    splits: tuple[str, ...],
    saved: SavedModel,
    device: torch.device,
    threshold: Threshold,
) -> dict[str, Evaluation]:
    """Fit the best model's decoding to validation, only then look at test, and store the model with both."""
    network = saved.network()
    backend, validation = TorchBackend(network, device), data.packs["val"]
    card = replace(module.card, decoding=module.card.decoding.uncalibrated())
    on_validation = partial(Predictor(card, backend).on_pack, validation)
    card = replace(
        card,
        decoding=tuned_ahead(new_scorer(), card.decoding, validation.samples, on_validation).at_threshold(threshold),
    )
    evaluations = {}
    for split in splits:
        if pack := data.packs.get(split):
            predict = remembering(partial(Predictor(card, backend).on_pack, pack))
            began = time.perf_counter()
            scorer = gather(new_scorer(), pack.samples, predict)
            rate = len(pack) / (time.perf_counter() - began)
            if split == "val":
                tuned = with_fail_threshold(scorer.tune(card.decoding), scorer, pack.samples)
                card = replace(card, decoding=tuned.at_threshold(threshold))
                if not card.kind.spatial:
                    # The report shows the calibrated scores.
                    predict = partial(Predictor(card, backend).on_pack, pack)
            thresholds = card.decoding.class_thresholds(len(card.classes))
            original = score_with_original_labels(new_scorer(), thresholds, pack.samples, predict)
            scores, verdicts = scorer.scores(thresholds), Verdicts.of(scorer, pack.samples, card.decoding)
            evaluations[split] = Evaluation(
                data.dataset, split, scores, predict, thresholds, with_original_labels=original, verdicts=verdicts
            )
            if excluded := data.excluded.get(split):
                on_excluded = partial(Predictor(card, backend).on_pack, excluded)
                score = score_with_excluded(scorer, new_scorer(), thresholds, excluded.samples, on_excluded)
                evaluations[split] = replace(evaluations[split], with_excluded=score)
    module.card = replace(card, score=list(evaluations.values())[-1].for_card())
    save_model(saved.path, module.card, network.state_dict())
    say(f"The model predicts about {float(f'{rate:.2g}'):,g} images a second on {device}, scoring included.")
    return evaluations
