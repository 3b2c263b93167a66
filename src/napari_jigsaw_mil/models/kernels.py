"""The five kernels of SA-AbMILP.

Each scores (M, d) queries against (N, d) keys, up to a term per query, which softmax ignores.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from napari_jigsaw_mil.models.blockwise_attention import attend, fused_dot_attention
from napari_jigsaw_mil.models.operations import LOG2_E, negative_manhattan, power

# Keeps the gradient of a distance finite where two tiles are identical.
EPSILON = 1e-6


class Kernel(nn.Module):
    """A subclass gives ``scores``, and ``prepare`` for what can be done once for each tile."""

    def __init__(self, alpha: float | None = None) -> None:
        super().__init__()
        self.log_alpha = None if alpha is None else nn.Parameter(torch.tensor(math.log(alpha)))

    @property
    def alpha(self) -> Tensor:
        """α, which is learned and stays positive. Kernels without one ignore it."""
        return torch.ones(()) if self.log_alpha is None else self.log_alpha.exp()

    def prepare(self, q: Tensor, k: Tensor) -> tuple[Tensor, Tensor]:
        return q, k

    def scores(self, q: Tensor, k: Tensor, alpha: Tensor) -> Tensor:
        """Return (M, N), for prepared queries and keys."""
        raise NotImplementedError

    def weights(self, q: Tensor, k: Tensor) -> Tensor:
        """Return β, (M, N), for prepared queries and keys."""
        return self.scores(q, k, self.alpha).softmax(1)

    def forward(
        self, q: Tensor, k: Tensor, values: Tensor, check: Callable[[], None] = lambda: None
    ) -> Tensor:
        """Return ``β @ values``, without holding all of β."""
        return attend(self.scores, *self.prepare(q, k), self.alpha, values, check)


class DotKernel(Kernel):
    """``⟨q, k⟩``"""

    def scores(self, q: Tensor, k: Tensor, alpha: Tensor) -> Tensor:
        return q @ k.T

    def forward(
        self, q: Tensor, k: Tensor, values: Tensor, check: Callable[[], None] = lambda: None
    ) -> Tensor:
        if q.is_cuda and not torch.is_grad_enabled():
            return fused_dot_attention(q, k, values)
        return super().forward(q, k, values, check)


class RbfKernel(Kernel):
    """``exp(−α‖q − k‖²)``"""

    def prepare(self, q: Tensor, k: Tensor) -> tuple[Tensor, Tensor]:
        return _distance_factors(q, k, scale=-self.alpha * LOG2_E)

    def scores(self, q: Tensor, k: Tensor, alpha: Tensor) -> Tensor:
        return (q @ k.T).exp2()


class InverseQuadraticKernel(Kernel):
    """``1 / (α‖q − k‖² + 1)``"""

    def prepare(self, q: Tensor, k: Tensor) -> tuple[Tensor, Tensor]:
        return _distance_factors(q, k, scale=self.alpha, offset=1)

    def scores(self, q: Tensor, k: Tensor, alpha: Tensor) -> Tensor:
        return (q @ k.T).reciprocal()


class LaplaceKernel(Kernel):
    """``−‖q − k‖₁``"""

    def scores(self, q: Tensor, k: Tensor, alpha: Tensor) -> Tensor:
        return negative_manhattan(q, k)


class ModuleKernel(Kernel):
    """``‖q − k‖^α − ‖q‖^α − ‖k‖^α``"""

    def prepare(self, q: Tensor, k: Tensor) -> tuple[Tensor, Tensor]:
        return _distance_factors(q, k, offset=EPSILON)

    def scores(self, q: Tensor, k: Tensor, alpha: Tensor) -> Tensor:
        squared_distances, squared_keys = q @ k.T, k[:, -1] + EPSILON
        squared_distances.detach().clamp_min_(EPSILON)  # Rounding can take them below zero.
        return power(squared_distances, alpha / 2) - power(squared_keys, alpha / 2)


def make_kernel(name: str, usual_squared_distance: float) -> Kernel:
    """Build a kernel whose α starts where scores can differ. Badly scaled, it makes them alike."""
    kernels = {
        "dot": DotKernel(),
        "rbf": RbfKernel(alpha=1 / usual_squared_distance),
        "inverse-quadratic": InverseQuadraticKernel(alpha=1 / usual_squared_distance),
        "laplace": LaplaceKernel(),
        "module": ModuleKernel(alpha=1),
    }
    return kernels[name]


def _distance_factors(
    q: Tensor, k: Tensor, scale: Tensor | float = 1, offset: float = 0
) -> tuple[Tensor, Tensor]:
    """Extend queries and keys so that their inner products are ``scale · ‖q − k‖² + offset``.

    ‖q − k‖² = −2⟨q, k⟩ + ‖q‖² + ‖k‖², so the keys become (k, 1, ‖k‖²).
    """
    q_squared, k_squared = q.square().sum(1, keepdim=True), k.square().sum(1, keepdim=True)
    queries = [-2 * scale * q, scale * q_squared + offset, scale * torch.ones_like(q_squared)]
    keys = [k, torch.ones_like(k_squared), k_squared]
    return torch.cat(queries, 1), torch.cat(keys, 1)
