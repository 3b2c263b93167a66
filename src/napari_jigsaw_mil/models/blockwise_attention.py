"""Exact softmax attention for any kernel, a block at a time, in memory linear in the tiles."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad, scaled_dot_product_attention

from napari_jigsaw_mil.models.operations import LOG2_E

# Scores at once. On a CPU they must stay in its cache.
_BLOCK_VALUES = defaultdict(lambda: 2**24, cpu=2**19, cuda=2**26)
_MIN_QUERIES = 64

Scores = Callable[[Tensor, Tensor, Tensor], Tensor]


def attend(
    scores: Scores, q: Tensor, k: Tensor, alpha: Tensor, values: Tensor, check: Callable[[], None]
) -> Tensor:
    """Return ``softmax(scores(q, k, alpha)) @ values``, calling ``check`` between blocks."""
    if len(q) * len(k) <= 2 * _BLOCK_VALUES[q.device.type]:
        return scores(q, k, alpha).softmax(1) @ values
    return _BlockwiseAttention.apply(q, k, alpha, values, scores, check)


def fused_dot_attention(q: Tensor, k: Tensor, values: Tensor) -> Tensor:
    """Return ``softmax(q @ k.T) @ values`` by torch's fused attention.

    Its memory-efficient form wants widths in multiples of 8. It is not for training, as its
    gradients do not repeat exactly.
    """
    query, key, value = (pad(x, (0, -x.shape[1] % 8))[None, None] for x in (q, k, values))
    attended = scaled_dot_product_attention(query, key, value, scale=1.0)
    return attended[0, 0, :, : values.shape[1]]


class _BlockwiseAttention(torch.autograd.Function):
    """The weights are computed again in the backward pass, not kept."""

    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Tensor:
        q, k, alpha, values, ctx.scores, ctx.check = inputs
        rows = max(_MIN_QUERIES, int((_BLOCK_VALUES[q.device.type] // 2) ** 0.5))
        blocks = list(zip(k.split(2 * rows), values.split(2 * rows), strict=True))
        results = []
        for queries in q.split(rows):
            ctx.check()
            results.append(_running_softmax(ctx.scores, queries, alpha, blocks))
        result = torch.cat(results)
        ctx.save_for_backward(q, k, alpha, values, result)
        return result

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        q, k, alpha, values, result = (tensor.detach() for tensor in ctx.saved_tensors)
        to_q, to_values = torch.empty_like(q), torch.zeros_like(values)
        to_result = gradients[0].contiguous()
        expected = (to_result * result).sum(1, keepdim=True)
        count = max(_MIN_QUERIES, _BLOCK_VALUES[q.device.type] // len(k) * 2)
        for rows in (slice(start, start + count) for start in range(0, len(q), count)):
            ctx.check()
            with torch.enable_grad():
                queries = q[rows].requires_grad_()
                scores = ctx.scores(queries, k.requires_grad_(), alpha.requires_grad_())
            beta = scores.softmax(1)
            to_values.addmm_(beta.T, to_result[rows])
            to_beta = to_result[rows] @ values.T
            scores.backward(to_beta.sub_(expected[rows]).mul_(beta))  # Through the softmax.
            to_q[rows] = queries.grad
        return to_q, k.grad, alpha.grad, to_values, None, None


def _running_softmax(
    scores: Scores, q: Tensor, alpha: Tensor, blocks: list[tuple[Tensor, Tensor]]
) -> Tensor:
    """Sum over blocks of keys and values, rescaling at each new top score."""
    top, total = q.new_full((len(q), 1), -torch.inf), q.new_zeros(len(q), 1)
    result = q.new_zeros(len(q), blocks[0][1].shape[1])
    for k, values in blocks:
        block = scores(q, k, alpha)
        previous_top, top = top, torch.maximum(top, LOG2_E * block.amax(1, keepdim=True))
        weights = torch.add(-top, block, alpha=LOG2_E, out=block).exp2_()
        rescale = (previous_top - top).exp2_()
        total = torch.addcmul(weights.sum(1, keepdim=True), total, rescale)
        result.mul_(rescale).addmm_(weights, values)
    return result / total
