"""Losses as weighted sums of terms, and the class weights and reductions that all losses share."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from cv_pipeline import ranks
from cv_pipeline.catalogue import TASKS
from cv_pipeline.errors import InputError, some

_TERMS = ("cross_entropy", "focal", "dice", "mse", "l1", "huber")

NamedWeights = Mapping[str, float] | Sequence[tuple[str, float]] | None


class TrainingLabels(NamedTuple):
    """What a loss may know of the training split. It gets this if its constructor has a parameter called `labels`."""

    task: str
    classes: Sequence[str]
    counts: Sequence[int]
    """Each class's images, boxes or pixels."""
    images: int


def weigh_classes(labels: TrainingLabels, balance: float, named: NamedWeights) -> Tensor:
    """(classes,) each one's share of the labels to the power of −`balance`, times the weight `named` for it."""
    counts = torch.tensor(labels.counts, dtype=torch.float64)
    if labels.task == "multilabel":
        # Against the images that lack the class, which weigh 1.
        weights = (counts.clamp(min=1) / (labels.images - counts).clamp(min=1)) ** -balance
    else:
        shares = counts / counts.sum()
        # The floor keeps a stray label from outweighing everything else.
        weights = shares.clamp(min=0.01 / len(shares)) ** -balance
        weights /= (weights * shares).sum()
    try:
        given = {str(name): float(weight) for name, weight in dict(named or {}).items()}
    except (TypeError, ValueError):
        given = {"": -1.0}
    if not all(0 <= weight <= 1e6 for weight in given.values()):
        raise InputError("loss.class_weights is not valid. Give names with numbers from 0 up, as {rare:5,common:1}.")
    if unknown := [name for name in given if name not in labels.classes]:
        raise InputError(f"loss.class_weights names {some(unknown)}, but the classes are {some(labels.classes, 30)}.")
    return (weights * torch.tensor([given.get(name, 1.0) for name in labels.classes])).float()


class WeightedLoss(nn.Module):
    class_weights: Tensor

    def __init__(self, labels: TrainingLabels, balance: float, class_weights: NamedWeights, reduction: str) -> None:
        super().__init__()
        if reduction not in ("mean", "sum"):
            raise InputError(f"loss.reduction={reduction} is not valid. Give mean or sum.")
        self.reduction = reduction
        self.register_buffer("class_weights", weigh_classes(labels, balance, class_weights), persistent=False)

    def reduced(self, mean: Tensor, count: Tensor) -> Tensor:
        """DDP averages its ranks' gradients, so each rank's sum stands for that of the whole batch."""
        return mean if self.reduction == "mean" else mean * count * (ranks.count() if self.training else 1)


class Mixture(WeightedLoss):
    """Takes outputs and labels as its task's `Terms` do. A batch without any label has a loss of 0."""

    def __init__(
        self,
        labels: TrainingLabels,
        *,
        label_smoothing: float = 0.0,
        gamma: float = 2.0,
        delta: float = 1.0,
        balance: float = 0.0,
        class_weights: NamedWeights = None,
        reduction: str = "mean",
        **term_weights: float,
    ) -> None:
        """`term_weights` are named as the terms are, such as `focal=1, dice=0.5`."""
        super().__init__(labels, balance, class_weights, reduction)
        if (terms := TASKS[labels.task].loss_terms) is None:
            raise InputError(f"This loss does not suit {labels.task}. Choose loss=boxes or loss=boxes_focal.")
        self.terms = terms
        self.term_weights = {name: weight for name, weight in term_weights.items() if weight}
        self.options = {"label_smoothing": label_smoothing, "gamma": gamma, "delta": delta}
        suited = [name for name in _TERMS if hasattr(self.terms, name)]
        unsuited = [name for name in self.term_weights if name not in suited]
        if labels.task == "regression":
            unsuited += [
                name for name, value in {"balance": balance, "label_smoothing": label_smoothing}.items() if value
            ]
        if unsuited or not self.term_weights:
            fault = f"'s {unsuited[0]} does not suit {labels.task}" if unsuited else " has no term with a weight"
            raise InputError(f"The loss{fault}. Choose or mix from: {', '.join(suited)}.")

    def forward(self, outputs: Tensor, labels: Tensor) -> Tensor:
        terms = self.terms(outputs, labels, self.class_weights, **self.options)
        first, *others = (weight * getattr(terms, name)() for name, weight in self.term_weights.items())
        return self.reduced(sum(others, first), terms.counted.sum())
