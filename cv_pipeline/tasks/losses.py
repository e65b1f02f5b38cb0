"""Losses over classes, for whole images and for pixels alike."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

IGNORED = -1


class CrossEntropy(nn.Module):
    """Takes (B, classes, ...) logits and (B, ...) labels. A batch that is all IGNORED has a loss of 0."""

    tasks = ("classification", "segmentation")
    class_weights: Tensor

    def __init__(self, label_counts: Sequence[int], label_smoothing: float, balance: float, dice: float) -> None:
        """A class weighs its share of the labels to the power of −`balance`. `dice` weighs a soft Dice term."""
        super().__init__()
        self.label_smoothing, self.dice = label_smoothing, dice
        shares = torch.tensor(label_counts, dtype=torch.float64) / sum(label_counts)
        # The floor keeps a stray label from outweighing everything else.
        weights = shares.clamp(min=0.01 / len(shares)) ** -balance
        self.register_buffer("class_weights", (weights / (weights * shares).sum()).float(), persistent=False)

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        # (B, classes, places) with the places adjacent in memory, which CPUs reduce over several times faster.
        log_scores = logits.contiguous().view(*logits.shape[:2], -1).log_softmax(1)
        labels = labels.reshape(len(labels), 1, -1)
        counted, labels = labels != IGNORED, labels.clamp(min=0)
        weights = self.class_weights[labels] * counted
        log_true = log_scores.gather(1, labels)
        each = -log_true
        if self.label_smoothing:
            each = each.lerp(-log_scores.mean(1, keepdim=True), self.label_smoothing)
        loss = (each * weights).sum() / weights.sum().clamp(min=1e-6)
        if not self.dice:
            return loss

        def by_class(values: Tensor) -> Tensor:
            return values.new_zeros(logits.shape[:2]).scatter_add(1, labels[:, 0], values[:, 0]).sum(0)

        overlap, truth = by_class(log_true.exp() * counted), by_class(counted.float())
        predicted = (log_scores.exp() * counted).sum((0, 2))
        present = truth > 0
        return loss + self.dice * ((1 - 2 * overlap / (truth + predicted + 1)) * present).sum() / present.sum().clamp(
            min=1
        )
