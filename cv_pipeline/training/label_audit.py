"""Checking the training labels, as the final evaluation does the held-out ones."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cv_pipeline.arrays import Floats
from cv_pipeline.catalogue import TASKS
from cv_pipeline.console import progress_bar
from cv_pipeline.data.loading.features import FeatureCache, FrozenEncoder, View
from cv_pipeline.data.loading.pack import Pack
from cv_pipeline.inference.backends import split_outputs
from cv_pipeline.inference.backends.torch_backend import TorchBackend
from cv_pipeline.inference.card import ModelCard
from cv_pipeline.inference.predictor import Predictor
from cv_pipeline.nets.network import Network
from cv_pipeline.nets.vit_encoder import ViTEncoder
from cv_pipeline.parallel import chunks
from cv_pipeline.records import Dataset
from cv_pipeline.report.page import Audit
from cv_pipeline.scoring.evaluation import Evaluation
from cv_pipeline.scoring.gathering import gather, remembering
from cv_pipeline.scoring.out_of_fold import Probe, mixed_pairs
from cv_pipeline.scoring.region_probe import Region, RegionProbe, merged, pooled, sampled_regions
from cv_pipeline.scoring.scores import Scorer, Scores
from cv_pipeline.targets import Target

_MAPS = 3
_GAP_IMAGES = 200
"""So many give the final model's training score, where an early one judges the labels."""
_PARTIAL_COST = 0.3
"""Of an image whose frozen features are cached, or that only the encoder sees, against scoring it."""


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
    def of_images(self, network: Network) -> Floats:
        """(images, C) the mean of the encoder's last map."""
        network, parts = network.eval().to(self.backend.device), []
        with progress_bar("Checking labels", len(self.pack), unit=" images") as bar:
            for rows, images, cached in self._batches(range(len(self.pack))):
                parts.append(network.encode(images, cached)[-1].mean((2, 3)).cpu().numpy())
                bar.update(len(rows))
        return np.concatenate(parts)

    @torch.inference_mode()
    def of_regions(self, regions: dict[int, list[Region]], untrained: Callable[[], Network]) -> Floats:
        """(regions, C) from a transformer's frozen features, or else from the untrained encoder's last maps."""
        network, parts = self.backend.network, []
        if not (is_frozen := isinstance(network.encoder, ViTEncoder)):
            network = untrained().eval().to(self.backend.device)
        with progress_bar("Checking labels", len(regions), unit=" images") as bar:
            for rows, images, cached in self._batches(regions):
                if is_frozen:
                    maps = [network.frozen_features(images) if cached is None else cached]
                else:
                    maps = [one.permute(0, 2, 3, 1) for one in network.encode(images)[-_MAPS:]]
                for row, *own in zip(rows, *(one.cpu().numpy() for one in maps), strict=True):
                    parts.append(pooled(own, regions[row], self.pack.extents[row] / network.padded_size[::-1]))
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


def is_probed(card: ModelCard, network: Network) -> bool:
    """Whether there are pretrained features of whole images, and labels to set them against."""
    has_features = card.starting_weights is not None and network.head is not None and not card.resize.tiled
    return has_features and TASKS[card.task].trains_layers


def is_judged_by_model(card: ModelCard, network: Network) -> bool:
    return card.kind.spatial or not is_probed(card, network)


def audit_cost(card: ModelCard, network: Network, images: int) -> float:
    """In images that are scored."""
    by_model = (images + min(images, _GAP_IMAGES) * TASKS[card.task].trains_layers) * is_judged_by_model(card, network)
    if card.architecture.token_stride:
        return _PARTIAL_COST * max(images, by_model)
    return by_model + images * is_probed(card, network) * (_PARTIAL_COST if card.kind.spatial else 1)


def _by_probe(probe: Probe) -> Audit:
    dataset, scores = probe.dataset, probe.scores
    predict, thresholds = partial(map, probe.predictions.__getitem__), np.full(len(dataset.classes), -np.inf)
    evaluation, curve = Evaluation(dataset, "train", scores, predict, thresholds), probe.learning_curve(scores.headline)
    return Audit(evaluation, curve, mixed_pairs(scores, dataset.classes), by_probe=True)


def _with_probe(audit: Audit, regions: RegionProbe) -> Audit:
    evaluation, probe = audit.evaluation, regions.probe
    suspects = partial(merged, evaluation.scores.suspects(), list(regions.suspects()))
    return audit._replace(
        evaluation=replace(evaluation, scores=replace(evaluation.scores, suspects=suspects)),
        # As in mAP and mIoU, each class counts alike.
        curve=probe.learning_curve("f1"),
        by_probe=True,
    )


def audit_labels(
    dataset: Dataset,
    images: TrainingImages,
    early: TrainingImages | None,
    untrained: Callable[[], Network] | None,
    new_scorer: Callable[[], Scorer[Any]],
    validation: Scores,
) -> Audit:
    """With the `untrained` network's features, each label is judged by a probe that has not seen its image.

    Only the model can find objects and outlines. It learns wrong labels by heart, so its `early` self judges if it can.
    """
    if untrained and not dataset.kind.spatial:
        return _by_probe(Probe.of_images(dataset, images.of_images(untrained()), new_scorer))
    judge, samples = early or images, images.pack.samples
    predict, thresholds = remembering(judge.predict), judge.predictor.thresholds
    trained = scores = gather(new_scorer(), samples, predict).scores(thresholds)
    if early:
        rows = range(0, len(samples), -(-len(samples) // _GAP_IMAGES))
        scorer = gather(new_scorer(), samples[:: rows.step], lambda _: images.predict(rows))
        trained = scorer.scores(images.predictor.thresholds)
    evaluation = Evaluation(dataset, "train", scores, predict, thresholds)
    # An early model also mixes up what it has yet to learn.
    lasting = {pair[:2] for final in (trained, validation) for pair in mixed_pairs(final, dataset.classes)}
    pairs = [pair for pair in mixed_pairs(scores, dataset.classes) if pair[:2] in lasting]
    audit = Audit(evaluation, None, pairs, trained=trained, is_early=bool(early))
    if untrained and (regions := sampled_regions(dataset)):
        return _with_probe(audit, RegionProbe(dataset, regions, images.of_regions(regions, untrained)))
    return audit
