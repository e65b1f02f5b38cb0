"""Checking the training labels, as the final evaluation does the held-out ones."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cv_pipeline.arrays import Floats
from cv_pipeline.console import progress_bar
from cv_pipeline.data.loading.features import FeatureCache, FrozenEncoder, View
from cv_pipeline.data.loading.pack import Pack
from cv_pipeline.inference.backends import split_outputs
from cv_pipeline.inference.backends.torch_backend import TorchBackend
from cv_pipeline.inference.predictor import Predictor
from cv_pipeline.nets.network import Network
from cv_pipeline.parallel import chunks
from cv_pipeline.records import Dataset
from cv_pipeline.report.page import Audit
from cv_pipeline.scoring.evaluation import Evaluation
from cv_pipeline.scoring.gathering import gather, remembering
from cv_pipeline.scoring.out_of_fold import learning_curve, mixed_pairs, out_of_fold, scores_of
from cv_pipeline.scoring.scores import Scorer
from cv_pipeline.targets import Target


class TrainingImages:
    """Without augmentation, and with the features that are cached for them already."""

    def __init__(self, pack: Pack, frozen: FrozenEncoder | None, predictor: Predictor) -> None:
        assert isinstance(predictor.backend, TorchBackend)
        self.pack, self.predictor, self.backend = pack, predictor, predictor.backend
        self.cache = FeatureCache(pack, [View()], frozen) if frozen else None

    def _batches(self, rows: Iterable[int]) -> Iterator[tuple[list[int], Tensor, Tensor | None]]:
        images, device = self.pack.images(), self.backend.device
        for batch in chunks(rows, self.predictor.batch_size):
            cached = self.cache.plain(batch).to(device) if self.cache else None
            yield batch, torch.from_numpy(images[batch]).to(device).permute(0, 3, 1, 2).float(), cached

    @torch.inference_mode()
    def pooled(self, network: Network) -> Floats:
        """(images, C) the mean of the encoder's last map."""
        network, parts = network.eval().to(self.backend.device), []
        with progress_bar("Checking labels", len(self.pack), unit=" images") as bar:
            for rows, images, cached in self._batches(range(len(self.pack))):
                parts.append(network.encode(images, cached)[-1].mean((2, 3)).cpu().numpy())
                bar.update(len(rows))
        return np.concatenate(parts)

    def predict(self, rows: Iterable[int]) -> Iterator[Target]:
        if self.cache is None:
            yield from self.predictor.on_pack(self.pack, rows)
            return
        card, network = self.predictor.card, self.backend.network
        for batch, images, cached in self._batches(rows):
            with torch.inference_mode():
                outputs = split_outputs(network.named(network.decode(network(images, cached), card.decoding)))
            for row, one in zip(batch, outputs, strict=True):
                yield card.kind.from_outputs(one, card.resize.place(self.pack.samples[row].header.size), card.decoding)


def audit_labels(
    dataset: Dataset,
    images: TrainingImages,
    untrained: Callable[[], Network] | None,
    new_scorer: Callable[[], Scorer[Any]],
) -> Audit:
    """With the `untrained` network's features, each label is judged by a probe that has not seen it.

    Without, the trained model judges, and misses the wrong labels that it has learnt by heart.
    """
    if untrained is None:
        predict, thresholds = remembering(images.predict), images.predictor.thresholds
        scores = gather(new_scorer(), images.pack.samples, predict).scores(thresholds)
        return Audit(
            Evaluation(dataset, "train", scores, predict, thresholds), None, mixed_pairs(scores), is_out_of_fold=False
        )
    predictions = out_of_fold(features := images.pooled(untrained()), dataset)
    scores, thresholds = scores_of(predictions, dataset, new_scorer()), np.full(len(dataset.classes), -np.inf)
    evaluation = Evaluation(dataset, "train", scores, partial(map, predictions.__getitem__), thresholds)
    return Audit(
        evaluation, learning_curve(features, dataset, scores, new_scorer), mixed_pairs(scores), is_out_of_fold=True
    )
