"""The terms that a loss can be mixed from, for each kind of output. A term is a method that gives a mean."""

import torch
from torch import Tensor
from torch.nn import functional as F

IGNORED = -1


class Terms:
    """One batch's outputs against its labels, with what several terms share computed once."""

    weights: Tensor
    """Of each element. 0 for those without a label."""
    counted: Tensor

    def __init__(self, label_smoothing: float, gamma: float, delta: float) -> None:
        self.label_smoothing, self.gamma, self.delta = label_smoothing, gamma, delta

    def mean(self, each: Tensor) -> Tensor:
        return (each * self.weights).sum() / self.weights.sum().clamp(min=1e-6)

    def _focused(self, each: Tensor, log_true: Tensor) -> Tensor:
        """Lin et al., 2017. The floor keeps the gradient finite for a gamma below 1."""
        return self.mean(each * (1 - log_true.exp()).clamp(min=1e-6) ** self.gamma)


def _dice(overlap: Tensor, truth: Tensor, predicted: Tensor) -> Tensor:
    """From each class's totals over the batch. Classes that it lacks do not count."""
    present = truth > 0
    return ((1 - 2 * overlap / (truth + predicted + 1)) * present).sum() / present.sum().clamp(min=1)


class ClassTerms(Terms):
    """(B, classes, ...) logits against (B, ...) labels, for whole images and for pixels alike."""

    def __init__(self, logits: Tensor, labels: Tensor, class_weights: Tensor, **options: float) -> None:
        super().__init__(**options)
        # (B, classes, places) with the places adjacent in memory, which CPUs reduce over several times faster.
        self.log_scores = logits.contiguous().view(*logits.shape[:2], -1).log_softmax(1)
        labels = labels.reshape(len(labels), 1, -1)
        self.counted, self.labels = labels != IGNORED, labels.clamp(min=0)
        self.weights = class_weights[self.labels] * self.counted
        self.log_true = self.log_scores.gather(1, self.labels)

    def _surprise(self) -> Tensor:
        if not self.label_smoothing:
            return -self.log_true
        return -self.log_true.lerp(self.log_scores.mean(1, keepdim=True), self.label_smoothing)

    def cross_entropy(self) -> Tensor:
        return self.mean(self._surprise())

    def focal(self) -> Tensor:
        return self._focused(self._surprise(), self.log_true)

    def mse(self) -> Tensor:
        """Of the probabilities against 0 and 1, summed over the classes: the Brier score."""
        return self.mean((2 * self.log_scores).exp().sum(1, keepdim=True) - 2 * self.log_true.exp() + 1)

    def dice(self) -> Tensor:
        def by_class(values: Tensor) -> Tensor:
            return values.new_zeros(self.log_scores.shape[:2]).scatter_add(1, self.labels[:, 0], values[:, 0]).sum(0)

        predicted = (self.log_scores.exp() * self.counted).sum((0, 2))
        return _dice(by_class(self.log_true.exp() * self.counted), by_class(self.counted.float()), predicted)


class TagTerms(Terms):
    """(B, classes) logits against as many booleans. A class's weight is that of the images that have it."""

    def __init__(self, logits: Tensor, present: Tensor, class_weights: Tensor, **options: float) -> None:
        super().__init__(**options)
        self.logits, self.truth, self.counted = logits, present.float(), torch.ones_like(present)
        self.weights = torch.where(present, class_weights, 1.0)

    def _surprise(self) -> Tensor:
        wanted = self.truth * (1 - self.label_smoothing) + self.label_smoothing / 2
        return F.binary_cross_entropy_with_logits(self.logits, wanted, reduction="none")

    def cross_entropy(self) -> Tensor:
        return self.mean(self._surprise())

    def focal(self) -> Tensor:
        return self._focused(self._surprise(), F.logsigmoid(self.logits * (2 * self.truth - 1)))

    def mse(self) -> Tensor:
        return self.mean((self.logits.sigmoid() - self.truth).square())

    def dice(self) -> Tensor:
        scores = self.logits.sigmoid()
        return _dice((scores * self.truth).sum(0), self.truth.sum(0), scores.sum(0))


class ValueTerms(Terms):
    """(B, targets) standardised outputs against as many values, which are NaN where a label has none."""

    def __init__(self, outputs: Tensor, values: Tensor, class_weights: Tensor, **options: float) -> None:
        super().__init__(**options)
        self.counted = ~values.isnan()
        self.outputs, self.values, self.weights = outputs, values.nan_to_num(), class_weights * self.counted

    def mse(self) -> Tensor:
        return self.mean((self.outputs - self.values).square())

    def l1(self) -> Tensor:
        return self.mean((self.outputs - self.values).abs())

    def huber(self) -> Tensor:
        return self.mean(F.huber_loss(self.outputs, self.values, reduction="none", delta=self.delta))
