"""Pairwise L1 distances. On a CPU these loops are many times faster than ``torch.cdist``."""

from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor


def negative_manhattan(q: Tensor, k: Tensor) -> Tensor:
    """Return ``−‖q_j − k_i‖₁`` as (M, N)."""
    return _Distances.apply(q, k) if q.device.type == "cpu" else -torch.cdist(q, k, p=1)


class _Distances(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, q: Tensor, k: Tensor) -> Tensor:
        ctx.arrays = q.detach().contiguous().numpy(), k.detach().T.contiguous().numpy()
        return torch.from_numpy(_forward(*ctx.arrays))

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor]:
        to_q, to_k = _backward(*ctx.arrays, gradients[0].contiguous().numpy())
        return torch.from_numpy(to_q), torch.from_numpy(to_k).T


@numba.njit(nogil=True, fastmath=True, cache=True)
def _forward(q: np.ndarray, k: np.ndarray) -> np.ndarray:
    out = np.zeros((len(q), k.shape[1]), q.dtype)
    for j in range(len(q)):
        row = out[j]
        for d in range(len(k)):
            value, keys = q[j, d], k[d]
            for i in range(len(row)):
                row[i] -= abs(value - keys[i])
    return out


@numba.njit(nogil=True, fastmath=True, cache=True)
def _backward(q: np.ndarray, k: np.ndarray, gradient: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    to_q, to_k = np.zeros_like(q), np.zeros_like(k)
    zero = q.dtype.type(0)
    for j in range(len(q)):
        row = gradient[j]
        for d in range(len(k)):
            value, keys, sums, total = q[j, d], k[d], to_k[d], zero
            for i in range(len(row)):
                pull = (row[i] if value > keys[i] else zero) - (row[i] if value < keys[i] else zero)
                sums[i] += pull
                total += pull
            to_q[j, d] = -total
    return to_q, to_k
