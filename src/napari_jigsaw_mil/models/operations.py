"""The costly operations of the networks, each by the fastest route for its device."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

LOG2_E = math.log2(math.e)
_GATHERED_VALUES = 2**24
_DIFFERENCES = 2**25
_FEW_NEIGHBOURS = 50_000
_MANY_TILES = 2048


def product(a: Tensor, b: Tensor) -> Tensor:
    """Return ``a @ b``. On AMD processors oneDNN is twice as fast as torch's usual MKL."""
    plain = torch.is_grad_enabled() or not (a.is_cpu and a.dtype == torch.float32)
    if plain or not torch.backends.mkldnn.is_available():
        return a @ b
    return torch.ops.mkldnn._linear_pointwise(a, b.T, None, "none", [], "")


def linear(layer: torch.nn.Linear, x: Tensor) -> Tensor:
    """Return ``layer(x)``. Only a large bag repays oneDNN for compiling a kernel of its size."""
    if x.is_cpu and len(x) >= _MANY_TILES:
        return _Linear.apply(x, layer.weight, layer.bias)
    return layer(x)


def tanh(x: Tensor) -> Tensor:
    """Through the sigmoid, which CPUs compute several times faster."""
    return 2 * (2 * x).sigmoid_() - 1


def gelu(x: Tensor) -> Tensor:
    """Transposed, to keep it from oneDNN, which would compile a kernel for each size of bag."""
    return torch.nn.functional.gelu(x.T).T


def convolve(h: Tensor, weight: Tensor, table: Tensor) -> Tensor:
    """Depthwise convolution of (N, C) tiles with (K, C) weights, over a table of neighbours."""
    return _Convolution.apply(h, weight, table)


def negative_manhattan(q: Tensor, k: Tensor) -> Tensor:
    """Return ``−‖q_j − k_i‖₁`` as (M, N).

    The gradient of `torch.cdist` takes M×N×d values of memory on CUDA, and is missing on MPS.
    """
    return _Manhattan.apply(q, k.T)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return product(x, weight.T).add_(bias)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, Tensor, Tensor]:
        (x, weight), gradient = ctx.saved_tensors, gradients[0]
        to_x = product(gradient, weight) if ctx.needs_input_grad[0] else None
        return to_x, product(gradient.T, x), gradient.sum(0)


class _Convolution(torch.autograd.Function):
    """Being neighbours is mutual, so the backward pass is a convolution too, reversed."""

    @staticmethod
    def forward(ctx: Any, h: Tensor, weight: Tensor, table: Tensor) -> Tensor:
        ctx.save_for_backward(h, weight, table)
        # For one prediction on a small bag, loading Numba would take longer than it saves.
        compiled = h.is_cpu and (any(ctx.needs_input_grad) or table.numel() > _FEW_NEIGHBOURS)
        ctx.convolve = _loop("convolve") if compiled else _gathered_convolve
        return ctx.convolve(h, weight, table)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, None]:
        h, weight, table = ctx.saved_tensors
        correlate = _loop("correlate") if h.is_cpu else _gathered_correlate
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
    return torch.nn.functional.pad(h, (0, 0, 0, 1)), rows


class _Manhattan(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, q: Tensor, k: Tensor) -> Tensor:
        ctx.save_for_backward(q, k := k.contiguous())
        return (_loop("negative_manhattan") if q.is_cpu else _broadcast_manhattan)(q, k)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor]:
        q, k = ctx.saved_tensors
        compute = _loop("manhattan_gradients") if q.is_cpu else _broadcast_manhattan_gradients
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


def _loop(name: str) -> Callable[..., Any]:
    """Return one of `loops` as a function of tensors. Numba loads only when it is needed."""
    from napari_jigsaw_mil.models import loops

    def run(*tensors: Tensor) -> Any:
        result = getattr(loops, name)(*(t.detach().contiguous().numpy() for t in tensors))
        if isinstance(result, tuple):
            return tuple(map(torch.from_numpy, result))
        return torch.from_numpy(result)

    return run
