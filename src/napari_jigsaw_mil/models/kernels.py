"""The five kernels of SA-AbMILP, and attention over them in memory linear in the tiles."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

# Keeps the gradient of a distance finite where two tiles are identical.
EPSILON = 1e-6
_BLOCK_VALUES = {"cpu": 2**20, "cuda": 2**26, "mps": 2**24}


class Kernel(nn.Module):
    """Scores (M, d) queries against (N, d) keys, up to a term per query, which softmax ignores."""

    def __init__(self, name: str, dimensions: int) -> None:
        super().__init__()
        self.name = name
        if name in {"rbf", "inverse-quadratic", "module"}:
            # Squared distances grow with the dimensions; α starts where the scores can differ.
            start = 1.0 if name == "module" else 8 / dimensions
            self.log_alpha = nn.Parameter(torch.tensor(math.log(start)))

    def prepare(self, q: Tensor, k: Tensor) -> tuple[Tensor, Tensor]:
        """Extend queries and keys so that one matrix product gives the kernel's inner term."""
        if self.name in {"dot", "laplace"}:
            return q, k
        alpha = self.log_alpha.exp()
        scale = {"rbf": -alpha, "inverse-quadratic": alpha}.get(self.name, torch.ones_like(alpha))
        offset = {"inverse-quadratic": 1.0, "module": EPSILON}.get(self.name, 0.0)
        # ‖q−k‖² = −2⟨q,k⟩ + ‖q‖² + ‖k‖²
        q_squared, k_squared = q.square().sum(1, True), k.square().sum(1, True)
        queries = [-2 * scale * q, scale * q_squared + offset, scale * torch.ones_like(q_squared)]
        return torch.cat(queries, 1), torch.cat([k, torch.ones_like(k_squared), k_squared], 1)

    def weights(self, q: Tensor, k: Tensor) -> Tensor:
        """Return β, (M, N), for prepared queries and keys."""
        return self._scores(q, k).softmax(1)

    def _scores(self, q: Tensor, k: Tensor) -> Tensor:
        if self.name == "laplace":
            from napari_jigsaw_mil.models.manhattan import negative_manhattan

            return negative_manhattan(q, k)
        inner = q @ k.T
        if self.name == "rbf":
            return inner.exp_()
        if self.name == "inverse-quadratic":
            return inner.reciprocal_()
        if self.name == "module":
            half = self.log_alpha.exp() / 2
            return (half * inner.clamp_min_(EPSILON).log()).exp_() - (k[:, -1] + EPSILON) ** half
        return inner

    def forward(
        self, q: Tensor, k: Tensor, values: Tensor, check: Callable[[], None] = lambda: None
    ) -> Tensor:
        """Return ``β @ values``, a block of queries at a time."""
        if self.name == "dot" and q.is_cuda:
            return _fused(q, k, values)
        q, k = self.prepare(q, k)
        rows = max(64, _BLOCK_VALUES[q.device.type] // len(k))
        if len(q) <= rows:
            return self._attend(q, k, values)
        if torch.is_grad_enabled():  # β is computed again in the backward pass, not kept.
            blocks = [
                checkpoint(
                    self._attend, block, k, values, use_reentrant=False, preserve_rng_state=False
                )
                for block in q.split(rows)
            ]
            return torch.cat(blocks)
        result = values.new_empty(len(q), values.shape[1])
        for block, out in zip(q.split(rows), result.split(rows), strict=True):
            check()
            out.copy_(self._attend(block, k, values))
        return result

    def _attend(self, q: Tensor, k: Tensor, values: Tensor) -> Tensor:
        return self.weights(q, k) @ values


def _fused(q: Tensor, k: Tensor, values: Tensor) -> Tensor:
    """Torch's fused attention, whose memory-efficient form wants widths in multiples of 8."""
    query, key, value = (
        nn.functional.pad(x, (0, -x.shape[1] % 8))[None, None] for x in (q, k, values)
    )
    attended = nn.functional.scaled_dot_product_attention(query, key, value, scale=1.0)
    return attended[0, 0, :, : values.shape[1]]
