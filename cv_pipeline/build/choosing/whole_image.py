"""The choice for classes and numbers: probes say whether a transformer pays, and at what size."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from cv_pipeline.build.choosing.costs import FULL_STRIDE, LIGHT_STRIDE, Choice, Means, Transformer
from cv_pipeline.build.choosing.pace import slower_means
from cv_pipeline.config.section import AUTO
from cv_pipeline.data.dataset.probing import representative_rows
from cv_pipeline.data.dataset.sizing import SIZES, choose_size, native_size
from cv_pipeline.data.loading.pack import open_pack
from cv_pipeline.records import Dataset

_GRIDS = (8, 12, 16)
"""Tokens along a side."""
_FEWER_TOKENS = 2
"""A head alone cannot spend a budget on more epochs, so it also tries grids that are smaller by this."""
_PROBE_IMAGES, _FEWEST_PROBE_IMAGES = 300, 100
_PROBES_SHARE = 0.1
"""Of the work that the run can afford."""
_LEAST_GAIN, _LEAST_GAIN_IF_FROZEN, _LEAST_GAIN_FROM_SIZE = 0.05, 0.3, 0.04
"""Shares of what the cheaper choice leaves unexplained. The light network is trained whole, and gains much by it."""
_SOLVED = 0.97
_LARGER_SIZES, _LEAST_GAIN_IF_LARGER = (128, 160, 192), 0.15
_FEWEST_LARGER_EPOCHS = 1.5
"""For the light network. One epoch at 160 pixels scores as well as five at 96."""
_STRONG, _FEW_IMAGES = 0.7, 1500
"""From so few images, blocks whose features are that good forget more than they learn."""
_VALIDATIONS = 2
_BATCH_SIZES, _LEAST_STEPS, _MOST_EPOCHS = (16, 32), 150, 8
_HEAD_STEPS = 600


class _Training(NamedTuple):
    blocks: int
    views: int
    epochs: int
    """The fewest that make it worth while."""


_TRAININGS = (_Training(6, 4, 6), _Training(6, 2, 5), _Training(4, 2, 5), _Training(4, 1, 3))
_HEADS_ALONE = (_Training(0, 2, 0), _Training(0, 1, 0))


class _Light(NamedTuple):
    """The light network at its best."""

    score: float
    settings: dict[str, object]
    """Empty at the base size."""


@dataclass(frozen=True)
class _Candidate:
    size: int
    token_stride: int
    training: _Training

    @property
    def tokens(self) -> int:
        return math.ceil(self.size / self.token_stride) ** 2 + 1


@dataclass(frozen=True)
class WholeImageChooser:
    dataset: Dataset
    transformer: Transformer
    means: Means
    cache_dir: Path

    def _count(self, split: str) -> int:
        return len(self.dataset.splits.get(split, ()))

    def _is_cached(self, one: _Candidate) -> bool:
        values = self._count("train") * one.training.views * (one.tokens if one.training.blocks else 2)
        return one.training.views > 0 and self.means.caches(values * self.transformer.width)

    def _work(self, one: _Candidate) -> tuple[float, float]:
        """That of training and that of scoring."""
        (trained, views, epochs), blocks = one.training, self.transformer.blocks
        whole, halved = self.transformer.block_work(one.tokens), self.transformer.block_work(one.tokens / 2)
        passes = views if self._is_cached(one) else max(epochs, _MOST_EPOCHS * (not trained))
        training = (blocks - trained) * whole * passes + 3 * trained * halved * epochs
        encoding = (blocks - trained) * whole * self._count("val")
        scoring = (blocks + _VALIDATIONS * trained) * self._count("val") + blocks * self._count("test")
        return self._count("train") * training + encoding, whole * scoring

    def _size(self, grid: int) -> tuple[int, int]:
        """With its token stride. An image is stored no larger than it comes, and enlarged inside the network."""
        config, patch = self.means.config, self.transformer.patch
        size, stride = config.data.size, config.model.token_stride
        if not isinstance(stride, int):
            stride = min(patch, math.ceil((max(native_size(self.dataset), SIZES[0]) if size == AUTO else size) / grid))
        return stride * grid if size == AUTO else size, stride

    def _as_asked(self, training: _Training) -> _Training:
        blocks, views = self.means.config.model.trained_blocks, self.means.config.model.views
        return training._replace(
            blocks=training.blocks if blocks == AUTO else blocks, views=training.views if views == AUTO else views
        )

    def _affordable(self, trainings: tuple[_Training, ...]) -> list[_Candidate]:
        """The best of the `trainings` for each size."""
        config, found = self.means.config, []
        for grid in _GRIDS if config.data.size == AUTO else _GRIDS[:1]:
            may_shrink = config.budget and trainings is _HEADS_ALONE and grid != _GRIDS[0]
            sizes = map(self._size, (grid, grid - _FEWER_TOKENS) if may_shrink else (grid,))
            group = (_Candidate(*size, self._as_asked(one)) for size in sizes for one in trainings)
            found.append(next((one for one in group if self.means.affords(*self._work(one))), None))
        return [one for one in found if one]

    def _probe_images(self, candidates: list[_Candidate]) -> int:
        each = self.transformer.blocks * sum(self.transformer.block_work(one.tokens) for one in candidates)
        return _PROBE_IMAGES if self.means.affords(_PROBE_IMAGES * each / _PROBES_SHARE) else _FEWEST_PROBE_IMAGES

    def _probe(
        self, rows: list[int], name: str, size: int, token_stride: int | None, max_stride: int = LIGHT_STRIDE
    ) -> float:
        from cv_pipeline.build.choosing.probes import probe

        samples, resize = self.dataset.splits["train"], choose_size(self.dataset, size).resize
        pack = open_pack(self.dataset.root, [samples[row] for row in rows], resize, self.cache_dir, exact=False)
        return probe(pack, name, token_stride, self.means.config.model.weights, self.cache_dir, max_stride)

    def _larger_size(self) -> int | None:
        """The largest that a budget allows for the light network, up to the images' own."""
        seconds, native = self.means.seconds, native_size(self.dataset)
        if seconds is None or self.means.config.data.size != AUTO:
            return None
        # With only its last stage trained, scoring an image costs about as much as training on it.
        images = _FEWEST_LARGER_EPOCHS * self._count("train") + self._count("val") + self._count("test")
        sizes = (size for size in reversed(_LARGER_SIZES) if size <= native)
        return next((size for size in sizes if self.means.light_seconds(images * size**2) <= seconds), None)

    def _light(self, rows: list[int], encoder: str, larger: int | None) -> _Light:
        """At a `larger` size its last stage pays, and the earlier ones are good enough as they are."""
        size = self.means.config.data.size
        score = self._probe(rows, encoder, SIZES[0] if size == AUTO else size, None)
        if larger and score < _SOLVED:
            found = self._probe(rows, encoder, larger, None, FULL_STRIDE)
            if _gains(found, score, _LEAST_GAIN_IF_LARGER):
                return _Light(
                    found, {"data.size": larger, "model.max_stride": FULL_STRIDE, "model.frozen": LIGHT_STRIDE}
                )
        return _Light(score, {})

    def _in_a_hurry(self, encoder: str) -> Choice:
        reason = f"budget={self.means.config.budget:g} is too short for a transformer on this many images"
        if not (larger := self._larger_size()):
            return Choice({}, reason)
        rows = representative_rows(self.dataset.splits["train"], _FEWEST_PROBE_IMAGES)
        settings = self._light(rows, encoder, larger).settings
        return Choice(
            settings, f"{reason}, and a linear probe gains {'' if settings else 'little '}from {larger} pixels"
        )

    def _is_enough(self, score: float) -> bool:
        """Whether frozen features that probe so well are best left as they are."""
        return score >= _STRONG and self._count("train") < _FEW_IMAGES

    def choose(self, rival: str | None) -> Choice:
        """`rival` is the light network's encoder, unless the user has named the transformer."""
        config = self.means.config
        candidates = self._affordable(_TRAININGS) or self._affordable(_HEADS_ALONE)
        if not candidates and rival and config.budget:
            return self._in_a_hurry(rival)
        is_sized = config.data.size != AUTO
        if not candidates and rival and is_sized:
            return Choice({}, f"a transformer would be too slow at data.size={config.data.size}")
        if not candidates or not (config.budget or is_sized or candidates[0].training.blocks):
            candidates = [_Candidate(*self._size(_GRIDS[0]), self._as_asked(_TRAININGS[-1]))]
        best = candidates[0]
        if not rival and len(candidates) == 1:
            return self._settled(best, "model.encoder")

        rows = representative_rows(self.dataset.splits["train"], self._probe_images(candidates))
        is_frozen = not best.training.blocks
        light, for_light = (
            self._light(rows, rival, self._larger_size() if is_frozen else None) if rival else _Light(-math.inf, {})
        )
        said = f"on {len(rows)} images, a linear probe's R² is "
        if light >= _SOLVED:
            return Choice(for_light, f"{said}{light:.2f} with it already")
        if slower := slower_means(self.means, self.transformer):
            return replace(self, means=slower).choose(rival).with_pace(slower)
        score = self._probe(rows, self.transformer.name, best.size, best.token_stride)
        sizes = candidates[1:]
        if self._is_enough(score) and not is_sized:
            # The time that the blocks would have taken may buy a larger input.
            sizes = [one for one in self._affordable(_HEADS_ALONE) if one.size > best.size]
        for larger in sizes:
            found = self._probe(rows, self.transformer.name, larger.size, larger.token_stride)
            if not _gains(found, score, _LEAST_GAIN_FROM_SIZE):
                break
            best, score = larger, found
        if self._is_enough(score):
            best = replace(best, training=self._as_asked(_HEADS_ALONE[0] if best.training.blocks else best.training))
        if rival and not _gains(score, light, _LEAST_GAIN_IF_FROZEN if is_frozen else _LEAST_GAIN):
            return Choice(for_light, f"{said}{light:.2f} with it, and only {score:.2f} with the transformer")
        return self._settled(
            best, f"{said}{score:.2f} with it" + f", and {light:.2f} with the light network" * bool(rival)
        )

    def _settled(self, one: _Candidate, reason: str) -> Choice:
        images, (blocks, views, epochs) = self._count("train"), one.training
        batch_size = _BATCH_SIZES[images >= _FEW_IMAGES or not blocks]
        most = max(_MOST_EPOCHS, math.ceil((_LEAST_STEPS if blocks else _HEAD_STEPS) * batch_size / images))
        is_free = not blocks and self._is_cached(one)
        while epochs < most and (is_free or self.means.affords(*self._work(_for(one, epochs + 1)))):
            epochs += 1
        settings: dict[str, object] = {
            "data.size": one.size,
            "model.encoder": self.transformer.name,
            "model.token_stride": one.token_stride,
            "model.trained_blocks": blocks,
            "model.views": views if self._is_cached(one) else 0,
        }
        # A head alone has soon learnt all it can, however long the budget.
        if is_free or not self.means.config.budget:
            settings["trainer.max_epochs"] = epochs = max(1, epochs)
            settings["trainer.check_val_every_n_epoch"] = math.ceil(epochs / _VALIDATIONS)
        if not self.means.has_gpu:
            settings["data.batch_size"] = batch_size
        return Choice(settings, reason, self.means.duration(*self._work(_for(one, epochs))))


def _for(one: _Candidate, epochs: int) -> _Candidate:
    return replace(one, training=one.training._replace(epochs=epochs))


def _gains(score: float, rival: float, share: float) -> bool:
    return score - max(rival, 0) > share * (1 - max(rival, 0))
