"""The Muon optimiser."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
_ITERATIONS = 3
"""The usual five learn no more in a step, and take a tenth of a CPU's time more."""
_ADAMW_UPDATE_SIZE = 0.2


def _orthogonalise(matrices: Tensor) -> Tensor:
    """Bring the singular values of (N, rows, columns) matrices, with rows ≤ columns, close to 1.

    The Newton-Schulz steps run on the small Gram matrices, which takes half the time for the same result.
    """
    a, b, c = _NEWTON_SCHULZ
    matrices = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-7)
    gram, product = matrices @ matrices.mT, None
    for remaining in reversed(range(_ITERATIONS)):
        step = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
        step.diagonal(dim1=1, dim2=2).add_(a)
        product = step if product is None else step @ product
        if remaining:
            gram = step @ gram @ step
    assert product is not None
    return product @ matrices


class Muon(torch.optim.AdamW):
    """Orthogonalised momentum for the filters (Jordan et al., 2024), and AdamW for the rest.

    torch's own Muon takes no convolutions. Updates are scaled to AdamW's size (Liu et al., 2025), so one learning
    rate serves both.
    """

    def __init__(
        self, params: Iterable[Any], lr: float, weight_decay: float, momentum: float = 0.9, fused: bool | None = None
    ) -> None:
        super().__init__(params, lr=lr, weight_decay=weight_decay, fused=fused)
        if not 0 <= momentum < 1:
            raise ValueError(f"momentum must be from 0 to under 1, not {momentum}")
        self.momentum = momentum
        # A loss scaler must unscale the gradients itself: only AdamW's share would do so inside the step.
        self._step_supports_amp_scaling = False

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        for group in self.param_groups:
            if group.get("filters") and (filters := [one for one in group["params"] if one.grad is not None]):
                self._step_filters(filters, group["lr"], group["weight_decay"])
        super().step()
        return loss

    @torch.no_grad()
    def _step_filters(self, filters: list[Any], lr: float | Tensor, weight_decay: float) -> None:
        for parameter in filters:
            if not self.state[parameter]:
                self.state[parameter] = {"step": torch.zeros(()), "momentum": torch.zeros_like(parameter)}
        gradients, momenta = [one.grad for one in filters], [self.state[one]["momentum"] for one in filters]
        torch._foreach_lerp_(momenta, gradients, 1 - self.momentum)
        torch._foreach_lerp_(gradients, momenta, self.momentum)
        torch._foreach_mul_(filters, 1 - lr * weight_decay)

        by_shape = defaultdict(list)
        for parameter in filters:
            # A view of the gradient's own memory, so that writing the update into it needs no reshaping.
            channels_last = parameter.ndim == 4 and not parameter.grad.is_contiguous()
            matrix = (parameter.grad.permute(0, 2, 3, 1) if channels_last else parameter.grad).view(len(parameter), -1)
            matrix = matrix.T if matrix.shape[0] > matrix.shape[1] else matrix
            by_shape[matrix.shape].append(matrix)
        for shape, matrices in by_shape.items():
            updates = _orthogonalise(torch.stack(matrices)) * (_ADAMW_UPDATE_SIZE * shape[1] ** 0.5)
            torch._foreach_copy_(matrices, updates.unbind())
        torch._foreach_mul_(gradients, lr)
        torch._foreach_sub_(filters, gradients)
        for parameter in filters:
            # AdamW passes over parameters without a gradient.
            parameter.grad = None
