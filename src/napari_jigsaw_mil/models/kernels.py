"""The five kernels of SA-AbMILP, and attention over them in memory linear in the tiles."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

# Keeps the gradient of a distance finite where two tiles are identical.
EPSILON = 1e-6
_BLOCK_VALUES = {"cpu": 2**20, "cuda": 2**26, "mps": 2**24}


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
        scale = {"rbf": -alpha, "inverse-quadratic": alpha}.get(self.name, torch.ones_like(alpha))
        offset = {"inverse-quadratic": 1.0, "module": EPSILON}.get(self.name, 0.0)
        # ‖q−k‖² = −2⟨q,k⟩ + ‖q‖² + ‖k‖²
        q_squared, k_squared = q.square().sum(1, True), k.square().sum(1, True)
        queries = [-2 * scale * q, scale * q_squared + offset, scale * torch.ones_like(q_squared)]
        return torch.cat(queries, 1), torch.cat([k, torch.ones_like(k_squared), k_squared], 1)

    def scores(self, q: Tensor, k: Tensor, alpha: Tensor) -> Tensor:
        """Return (M, N) for prepared queries and keys."""
        if self.name == "laplace":
            from napari_jigsaw_mil.models.manhattan import negative_manhattan

            return negative_manhattan(q, k)
        inner = q @ k.T
        if self.name == "rbf":
            return inner.exp_()
        if self.name == "inverse-quadratic":
            return inner.reciprocal_()
        if self.name == "module":
            return _Power.apply(inner, alpha / 2) - (k[:, -1] + EPSILON) ** (alpha / 2)
        return inner

    def weights(self, q: Tensor, k: Tensor) -> Tensor:
        """Return β, (M, N), for prepared queries and keys."""
        return self.scores(q, k, self.alpha).softmax(1)

    def forward(
        self, q: Tensor, k: Tensor, values: Tensor, check: Callable[[], None] = lambda: None
    ) -> Tensor:
        """Return ``β @ values``, a block of queries at a time."""
        if self.name == "dot" and q.is_cuda:
            return _fused(q, k, values)
        q, k = self.prepare(q, k)
        rows = max(64, _BLOCK_VALUES[q.device.type] // len(k))
        if len(q) <= rows:
            return self.weights(q, k) @ values
        return _InBlocks.apply(q, k, values, self.alpha, self.scores, rows, check)


class _InBlocks(torch.autograd.Function):
    """β is computed again in the backward pass, not kept."""

    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Tensor:
        q, k, values, alpha, ctx.scores, ctx.rows, ctx.check = inputs
        result = values.new_empty(len(q), values.shape[1])
        for block, out in zip(q.split(ctx.rows), result.split(ctx.rows), strict=True):
            ctx.check()
            torch.mm(ctx.scores(block, k, alpha).softmax(1), values, out=out)
        ctx.save_for_backward(q, k, values, alpha, result)
        return result

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        q, k, values, alpha, result = (tensor.detach() for tensor in ctx.saved_tensors)
        to_q, to_values, to_result = (
            torch.empty_like(q),
            torch.zeros_like(values),
            gradients[0].contiguous(),
        )
        expected = (to_result * result).sum(1, keepdim=True)
        for rows in (slice(start, start + ctx.rows) for start in range(0, len(q), ctx.rows)):
            ctx.check()
            with torch.enable_grad():
                block = q[rows].requires_grad_()
                scores = ctx.scores(block, k.requires_grad_(), alpha.requires_grad_())
            beta = scores.softmax(1)
            to_values.addmm_(beta.T, to_result[rows])
            scores.backward((to_result[rows] @ values.T).sub_(expected[rows]).mul_(beta))
            to_q[rows] = block.grad
        return to_q, k.grad, to_values, alpha.grad, None, None, None


class _Power(torch.autograd.Function):
    """``max(x, ε) ** p``, with fewer passes over x than torch's own. It overwrites x."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, power: Tensor) -> Tensor:
        base = x.detach().clamp_min_(EPSILON)
        logarithm = base.log()
        ctx.kept = base, logarithm, power
        ctx.save_for_backward(result := (logarithm * power).exp_())
        return result

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor]:
        base, logarithm, power = ctx.kept
        scaled = gradients[0] * ctx.saved_tensors[0]
        to_power = scaled.ravel() @ logarithm.ravel()
        return scaled.div_(base).mul_(power), to_power


def _fused(q: Tensor, k: Tensor, values: Tensor) -> Tensor:
    """Torch's fused attention, whose memory-efficient form wants widths in multiples of 8."""
    query, key, value = (
        nn.functional.pad(x, (0, -x.shape[1] % 8))[None, None] for x in (q, k, values)
    )
    attended = nn.functional.scaled_dot_product_attention(query, key, value, scale=1.0)
    return attended[0, 0, :, : values.shape[1]]
