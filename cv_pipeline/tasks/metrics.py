"""A module's scores as torchmetrics `Metric`s.

The scores themselves come from `scoring/`, which also serves `evaluate` without torch. docs/architecture.md says why
the ready-made classes would give other figures.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial, update_wrapper
from typing import Any

import torch
from torch import Tensor, nn
from torchmetrics import MeanMetric, Metric
from torchmetrics.metric import CompositionalMetric

from cv_pipeline import ranks
from cv_pipeline.arrays import Floats
from cv_pipeline.errors import InputError, some
from cv_pipeline.scoring.scores import Scorer
from cv_pipeline.tasks.added_metrics import AddedMetrics, Scored


def _pick(name: str, scores: dict[str, Tensor]) -> Tensor:
    return scores[name]


class ScorerMetric(Metric):
    """Any of our scorers as a `Metric`, whose value is all its scores by name."""

    is_differentiable = False

    def __init__(self, new_scorer: Callable[[], Scorer[Any]], thresholds: Callable[[Scorer[Any]], Floats]) -> None:
        """`thresholds` gives each class's, once it has seen the whole split."""
        # A scorer is no tensor, so the ranks' are merged here: once for the split, however uneven their shares.
        super().__init__(sync_on_compute=False)
        self.new_scorer, self.thresholds, self.scorer = new_scorer, thresholds, new_scorer()

    def update(self, images: Sequence[Scored]) -> None:
        for image in images:
            self.scorer.add(image.number, image.prediction, image.truth)

    def forward(self, images: Sequence[Scored]) -> None:
        """A batch has no scores of its own, since thresholds are chosen on the whole split."""
        self.update(images)

    def compute(self) -> dict[str, Tensor]:
        whole = self.new_scorer()
        for part in ranks.gather(self.scorer):
            whole.merge(part)
        if not whole.rows:
            raise RuntimeError("No image has been scored since the last reset. See trainer.callback_metrics.")
        summary = whole.scores(self.thresholds(whole)).summary
        return {name: torch.tensor(float(value), device=self.device) for name, value in summary.items()}

    def __getitem__(self, name: Any) -> CompositionalMetric:
        """One score, as a `Metric` of its own. The base class's could not be pickled for a spawned process."""
        return CompositionalMetric(update_wrapper(partial(_pick, name), _pick), self, None)

    def reset(self) -> None:
        super().reset()
        self.scorer = self.new_scorer()


class _MeanOverImages(MeanMetric):
    """`MeanMetric` either drops a NaN, which would hide a diverged run, or ignores the weights."""

    def update(self, value: float | Tensor, weight: float | Tensor | None = 1) -> None:
        assert weight is not None
        self.mean_value += value * weight
        self.weight += weight


class SplitMetrics(nn.Module):
    """All that is logged for one split. `metrics["precision"]` is that score's `Metric`.

    Lightning resets them once it has logged them. The last values are then in `trainer.callback_metrics`.
    """

    def __init__(
        self, new_scorer: Callable[[], Scorer[Any]], thresholds: Callable[[Scorer[Any]], Floats], added: AddedMetrics
    ) -> None:
        super().__init__()
        self.all_scores, self.added = ScorerMetric(new_scorer, thresholds), added
        scorer = self.all_scores.scorer
        self.headline, self.lower_is_better = scorer.headline, scorer.lower_is_better
        self.names = list(dict.fromkeys((scorer.headline, *scorer.rates)))
        self.scores = nn.ModuleList(self.all_scores[name] for name in self.names)
        self.loss = _MeanOverImages()

    def __getitem__(self, name: str) -> Metric:
        metric: Metric = self.by_name()[name]
        return metric

    def __iter__(self) -> Iterator[str]:
        return iter(self.by_name())

    def by_name(self) -> dict[str, Any]:
        named = zip([*self.names, *self.added.names], [*self.scores, *self.added.metrics], strict=True)
        return {"loss": self.loss, **dict(reversed(list(named)))}

    def update(self, images: Sequence[Scored], loss: Tensor | None) -> None:
        self.all_scores.update(images)
        self.added.update(images)
        # Every rank takes part, even with no image.
        self.loss.update(0.0 if loss is None else loss.float(), 0 if loss is None else len(images))

    def reset(self) -> None:
        self.all_scores.reset()
        self.loss.reset()

    def to_log(self) -> dict[str, Any]:
        """By name. Lightning computes and resets those that are `Metric`s."""
        values: dict[str, Any] = self.all_scores.compute() | {name: self[name] for name in self.names}
        if any(ranks.gather(bool(self.loss.weight))):
            values["loss"] = self.loss
        added = self.added.finish()
        if taken := added.keys() & values.keys():
            raise InputError(f"The task has a score called {some(taken)} already. Give metrics.* another name.")
        return values | added
