"""The five kernels of SA-AbMILP."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from napari_jigsaw_mil.models.blocks import attend
from napari_jigsaw_mil.models.operations import LOG2_E, negative_manhattan, product

# Keeps the gradient of a distance finite where two tiles are identical.
EPSILON = 1e-6


class Kernel(nn.Module):
    """Scores (M, d) queries against (N, d) keys, up to a term per query, which softmax ignores."""

    def __init__(self, name: str, usual_squared_distance: float) -> None:
        super().__init__()
        self.name = name
        if name in {"rbf", "inverse-quadratic", "module"}:
            # α starts where the scores can differ. Badly scaled, it makes them all alike.
            start = 1.0 if name == "module" else 1 / usual_squared_distance
            self.log_alpha = nn.Parameter(torch.tensor(math.log(start)))

    @property
    def alpha(self) -> Tensor:
        """α, which stays positive. Kernels without one ignore it."""
        return getattr(self, "log_alpha", torch.zeros(())).exp()

    def prepare(self, q: Tensor, k: Tensor) -> tuple[Tensor, Tensor]:
        """Extend queries and keys so that one matrix product gives the kernel's inner term."""
        if self.name in {"dot", "laplace"}:
            return q, k
        alpha = self.alpha
        scales = {"rbf": -LOG2_E * alpha, "inverse-quadratic": alpha}
        scale = scales.get(self.name, torch.ones_like(alpha))
        offset = {"inverse-quadratic": 1.0, "module": EPSILON}.get(self.name, 0.0)
        # ‖q−k‖² = −2⟨q,k⟩ + ‖q‖² + ‖k‖²
        q_squared, k_squared = q.square().sum(1, True), k.square().sum(1, True)
        queries = [-2 * scale * q, scale * q_squared + offset, scale * torch.ones_like(q_squared)]
        return torch.cat(queries, 1), torch.cat([k, torch.ones_like(k_squared), k_squared], 1)

    def scores(self, q: Tensor, k: Tensor, alpha: Tensor) -> Tensor:
        """Return (M, N) for prepared queries and keys."""
        if self.name == "laplace":
            return negative_manhattan(q, k)
        inner = product(q, k.T)
        if self.name == "rbf":
            return inner.exp2_()
        if self.name == "inverse-quadratic":
            return inner.reciprocal_()
        if self.name == "module":
            return _power_less(inner, alpha / 2, (k[:, -1] + EPSILON) ** (alpha / 2))
        return inner

    def weights(self, q: Tensor, k: Tensor) -> Tensor:
        """Return β, (M, N), for prepared queries and keys."""
        return self.scores(q, k, self.alpha).softmax(1)

    def forward(
        self, q: Tensor, k: Tensor, values: Tensor, check: Callable[[], None] = lambda: None
    ) -> Tensor:
        """Return ``β @ values``, a block of queries at a time."""
        if self.name == "dot" and q.is_cuda and not torch.is_grad_enabled():
            return _fused(q, k, values)
        return attend(self.scores, *self.prepare(q, k), self.alpha, values, check)


def _power_less(x: Tensor, power: Tensor, less: Tensor) -> Tensor:
    """Return ``max(x, ε) ** power − less`` in fewer passes than torch's own. It overwrites x."""
    if torch.is_grad_enabled():
        return _Power.apply(x, power) - less
    return x.clamp_min_(EPSILON).log_().mul_(LOG2_E * power).exp2_().sub_(less)


class _Power(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, power: Tensor) -> Tensor:
        base = x.detach().clamp_min_(EPSILON)
        logarithm = base.log()
        ctx.kept = base, logarithm, power
        ctx.save_for_backward(result := (logarithm * (LOG2_E * power)).exp2_())
        return result

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor]:
        base, logarithm, power = ctx.kept
        scaled = gradients[0] * ctx.saved_tensors[0]
        to_power = scaled.ravel() @ logarithm.ravel()
        return scaled.div_(base).mul_(power), to_power


def _fused(q: Tensor, k: Tensor, values: Tensor) -> Tensor:
    """Torch's fused attention, whose memory-efficient form wants widths in multiples of 8.

    It is not for training, as its gradients do not repeat exactly.
    """
    query, key, value = (
        nn.functional.pad(x, (0, -x.shape[1] % 8))[None, None] for x in (q, k, values)
    )
    attended = nn.functional.scaled_dot_product_attention(query, key, value, scale=1.0)
    return attended[0, 0, :, : values.shape[1]]
