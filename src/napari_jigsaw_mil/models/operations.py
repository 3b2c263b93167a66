"""The costly operations of the networks, each by the fastest route for its device.

Each docstring gives the plain form, and docs/performance.md gives what the route gains.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

# CPUs compute 2ˣ several times faster than eˣ, which is 2 to the power of LOG2_E · x.
LOG2_E = math.log2(math.e)
_GATHERED_VALUES = 2**24
_DIFFERENCES = 2**25
_FEW_NEIGHBOURS = 50_000


def power(x: Tensor, exponent: Tensor) -> Tensor:
    """Return ``x ** exponent``, for positive x."""
    return (x.log() * (LOG2_E * exponent)).exp2_()


def convolve(h: Tensor, weight: Tensor, table: Tensor) -> Tensor:
    """Return ``Σ_k weight[k] · h[table[:, k]]``, for (N, C) tiles and (K, C) weights.

    This is a depthwise convolution over an (N, K) table of neighbours, in which N marks a gap.
    """
    return _Convolution.apply(h, weight, table)


def negative_manhattan(q: Tensor, k: Tensor) -> Tensor:
    """Return ``−‖q_j − k_i‖₁`` as (M, N).

    The gradient of `torch.cdist` takes M×N×d values of memory on CUDA, and is missing on MPS.
    """
    return _Manhattan.apply(q, k.T)


class _Convolution(torch.autograd.Function):
    """Being neighbours is mutual, so the backward pass is a convolution too, reversed."""

    @staticmethod
    def forward(ctx: Any, h: Tensor, weight: Tensor, table: Tensor) -> Tensor:
        ctx.save_for_backward(h, weight, table)
        # For one prediction on a small bag, loading Numba would take longer than it saves.
        compiled = h.is_cpu and (any(ctx.needs_input_grad) or table.numel() > _FEW_NEIGHBOURS)
        ctx.convolve = _numba_loop("convolve") if compiled else _gathered_convolve
        return ctx.convolve(h, weight, table)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, None]:
        h, weight, table = ctx.saved_tensors
        correlate = _numba_loop("correlate") if h.is_cpu else _gathered_correlate
        to_h = ctx.convolve(gradients[0], weight.flip(0), table)
        return to_h, correlate(h, gradients[0], table), None


def _gathered_convolve(h: Tensor, weight: Tensor, table: Tensor) -> Tensor:
    padded, rows = _padded(h, table)
    return torch.cat([padded[part].mul_(weight).sum(1) for part in table.split(rows)])


def _gathered_correlate(h: Tensor, gradient: Tensor, table: Tensor) -> Tensor:
    padded, rows = _padded(h, table)
    parts = zip(table.split(rows), gradient.split(rows), strict=True)
    return torch.stack([padded[part].mul_(g[:, None]).sum(0) for part, g in parts]).sum(0)


def _padded(h: Tensor, table: Tensor) -> tuple[Tensor, int]:
    """Return the tiles and a row of zeros, and for how many to gather neighbours at once."""
    rows = max(1, _GATHERED_VALUES // (table.shape[1] * h.shape[1]))
    return functional.pad(h, (0, 0, 0, 1)), rows


class _Manhattan(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, q: Tensor, k: Tensor) -> Tensor:
        k = k.contiguous()
        ctx.save_for_backward(q, k)
        return (_numba_loop("negative_manhattan") if q.is_cpu else _broadcast_manhattan)(q, k)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor]:
        q, k = ctx.saved_tensors
        compute = _numba_loop("manhattan_gradients") if q.is_cpu else _broadcast_manhattan_gradients
        return compute(q, k, gradients[0])


def _broadcast_manhattan(q: Tensor, k: Tensor) -> Tensor:
    """Take (M, d) queries against (d, N) keys, a few queries at a time."""
    parts = q.split(max(1, _DIFFERENCES // k.numel()))
    return torch.cat([(part[:, :, None] - k).abs_().sum(1) for part in parts]).neg_()


def _broadcast_manhattan_gradients(q: Tensor, k: Tensor, gradient: Tensor) -> tuple[Tensor, Tensor]:
    rows, to_q, to_k = max(1, _DIFFERENCES // k.numel()), [], torch.zeros_like(k)
    for part, weights in zip(q.split(rows), gradient.split(rows), strict=True):
        pulls = (part[:, :, None] - k).sign_().mul_(weights[:, None])
        to_q.append(-pulls.sum(2))
        to_k += pulls.sum(0)
    return torch.cat(to_q), to_k


def _numba_loop(name: str) -> Callable[..., Any]:
    """Return one of `numba_loops` as a function of tensors. Numba loads only when it is needed."""
    from napari_jigsaw_mil.models import numba_loops

    def run(*tensors: Tensor) -> Any:
        result = getattr(numba_loops, name)(*(t.detach().contiguous().numpy() for t in tensors))
        if isinstance(result, tuple):
            return tuple(map(torch.from_numpy, result))
        return torch.from_numpy(result)

    return run
